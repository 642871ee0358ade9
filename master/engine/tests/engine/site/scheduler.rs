//! A scheduler that knows only an allowed and a preferred set of hosts, tells of a hold's end only
//! when polled, and whose answers may overtake each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use topcluster_engine::{
    Action, Event, HoldPlan, HoldState, HostSet, Keeper, Sighting, SubmitFailure, Time, Watch,
};
use topcluster_model::{AttemptId, HoldEnd, Obstacle, Shape, VmId};

use super::Site;
use crate::fixtures::secs;

/// How long an ended hold is still listed.
const MEMORY_SECONDS: u64 = 120;

#[derive(Default)]
pub(crate) struct Scheduler {
    pub(crate) calls: VecDeque<Action>,
    pub(crate) answers: VecDeque<Event>,
    pub(crate) holds: BTreeMap<AttemptId, Hold>,
    pub(crate) virtual_nodes: BTreeSet<VmId>,
    pub(crate) inner_jobs: BTreeSet<AttemptId>,
    /// It starts nothing.
    pub(crate) is_busy: bool,
    /// Whether its running holds are in the grace time of a pre-emption.
    pub(crate) preempts: bool,
    /// What it says of a pending hold. It starts only those that wait for resources.
    pub(crate) obstacle: Option<fn(&HoldPlan) -> Obstacle>,
    /// How the next submissions go wrong.
    pub(crate) mishaps: VecDeque<Mishap>,
}

pub(crate) enum Mishap {
    Fails(SubmitFailure),
    LosesAnswer,
}

pub(crate) struct Hold {
    pub(crate) plan: HoldPlan,
    /// Hosts and cores, once it has started.
    pub(crate) shares: Vec<(usize, u32)>,
    pub(crate) end: Option<(HoldEnd, Time)>,
    pub(crate) restarts: u32,
    pub(crate) exit_code: Option<u8>,
}

impl Hold {
    fn marked(&self, attempt: AttemptId) -> AttemptId {
        AttemptId { number: attempt.number - self.restarts, ..attempt }
    }
}

impl Scheduler {
    fn obstacle_to(&self, hold: &Hold) -> Obstacle {
        self.obstacle.map_or(Obstacle::Resources, |obstacle| obstacle(&hold.plan))
    }
}

impl Site {
    pub(super) fn serve(&mut self, call: Action) {
        let scheduler = &mut self.scheduler;
        let answer = match call {
            Action::SubmitHold { attempt, plan } => {
                let mishap = scheduler.mishaps.pop_front();
                if !matches!(mishap, Some(Mishap::Fails(_))) {
                    let twin = scheduler.holds.insert(
                        attempt,
                        Hold { plan, shares: Vec::new(), end: None, restarts: 0, exit_code: None },
                    );
                    assert!(twin.is_none(), "{attempt} was submitted twice");
                }
                let result = match mishap {
                    None => Ok(attempt.to_string().into()),
                    Some(Mishap::Fails(failure)) => Err(failure),
                    Some(Mishap::LosesAnswer) => Err(SubmitFailure::Unanswered),
                };
                Event::HoldSubmitted { attempt, result }
            }
            Action::ReviseHold { attempt, hosts, .. } => {
                if let Some(hold) = scheduler.holds.get_mut(&attempt) {
                    hold.plan.hosts = hosts;
                }
                return;
            }
            Action::CancelHold { id, .. } => {
                let mut holds = scheduler.holds.iter();
                let found = holds.find(|(attempt, hold)| hold.marked(**attempt).to_string() == *id);
                if let Some((&attempt, _)) = found {
                    self.end_hold(attempt, HoldEnd::Cancelled);
                }
                return;
            }
            Action::Poll(watches) => self.list_holds(watches),
            Action::RequeueHold { attempt, .. } => return self.requeue_hold(attempt),
            Action::TrimHold { .. } | Action::ListSite => return,
            Action::SubmitInner { attempt } => {
                scheduler.inner_jobs.insert(attempt);
                Event::InnerSubmitted { attempt, id: format!("inner-{attempt}").into() }
            }
            Action::Unregister { attempt, vms } => {
                scheduler.inner_jobs.remove(&attempt);
                scheduler.virtual_nodes.retain(|vm| !vms.contains(vm));
                Event::Unregistered { attempt }
            }
            other => panic!("{other:?} is not for the scheduler"),
        };
        self.scheduler.answers.push_back(answer);
    }

    fn list_holds(&mut self, watches: Vec<Watch>) -> Event {
        let is_recent = |(_, at): (_, Time)| self.now - at < secs(MEMORY_SECONDS);
        self.scheduler.holds.retain(|_, hold| hold.end.is_none_or(is_recent));
        let holds = self.scheduler.holds.iter().map(|(attempt, hold)| Sighting {
            attempt: hold.marked(*attempt),
            id: hold.marked(*attempt).to_string().into(),
            restarts: hold.restarts,
            is_preempted: self.scheduler.preempts,
            time_limit: hold.plan.wall_time,
            exit_code: hold.exit_code,
            owner: self.demands[&attempt.job].owner.clone(),
            state: match hold.end {
                Some((end, _)) => HoldState::Ended(end),
                None if hold.shares.is_empty() => HoldState::Pending {
                    reason: "Resources".into(),
                    obstacle: self.scheduler.obstacle_to(hold),
                },
                None => HoldState::Running,
            },
        });
        let owners = watches.into_iter().map(|watch| watch.owner).collect();
        Event::Polled { asked: self.now, owners, holds: holds.collect() }
    }

    /// The pending holds that fit now.
    pub(super) fn startable(&self) -> impl Iterator<Item = AttemptId> {
        let pending = self
            .scheduler
            .holds
            .iter()
            .filter(|(_, hold)| hold.end.is_none() && hold.shares.is_empty())
            .filter(|(_, hold)| self.scheduler.obstacle_to(hold) == Obstacle::Resources);
        pending
            .map(|(attempt, _)| *attempt)
            .filter(|attempt| !self.scheduler.is_busy && self.allocate(*attempt).is_some())
    }

    fn allocate(&self, attempt: AttemptId) -> Option<Vec<(usize, u32)>> {
        let hosts = &self.scheduler.holds[&attempt].plan.hosts;
        let shape = self.demands[&attempt.job].shape;
        hosts
            .preferred
            .iter()
            .chain([&hosts.allowed])
            .find_map(|hosts| self.first_fit(hosts, shape))
    }

    fn first_fit(&self, hosts: &HostSet, shape: Shape) -> Option<Vec<(usize, u32)>> {
        let mut missing = shape.total_cores() as u32;
        let mut shares = Vec::new();
        for host in hosts.iter().map(|id| &self.hosts[id.0 as usize]).filter(|host| !host.isolated)
        {
            let free = host.cores - host.keepers.values().map(|keeper| keeper.cores).sum::<u32>();
            let cores = match shape {
                Shape::Nodes { cores_each, .. } => cores_each,
                Shape::Cores(_) => free.min(missing),
            };
            if missing > 0 && (1..=free).contains(&cores) {
                shares.push((host.id.0 as usize, cores));
                missing -= cores;
            }
        }
        (missing == 0).then_some(shares)
    }

    pub(super) fn start_hold(&mut self, attempt: AttemptId) {
        let shares = self.allocate(attempt).unwrap();
        for (position, (host, cores)) in (0..).zip(&shares) {
            let keeper = Keeper { attempt, position, hosts: shares.len() as u32, cores: *cores };
            let host = &mut self.hosts[*host];
            host.keepers.insert(attempt, keeper);
            host.report(Event::KeeperArrived { host: host.id, keeper });
        }
        self.scheduler.holds.get_mut(&attempt).unwrap().shares = shares;
    }

    pub(crate) fn end_hold(&mut self, attempt: AttemptId, end: HoldEnd) {
        let Some(hold) = self.scheduler.holds.get_mut(&attempt) else { return };
        hold.end.get_or_insert((end, self.now));
        for host in self.hosts.iter_mut().filter(|host| host.keepers.contains_key(&attempt)) {
            if host.isolated {
                host.leases.push((self.now + self.config.lease, attempt));
            } else {
                host.end_keeper(attempt);
            }
        }
    }

    /// Its keepers end, and when it starts again they speak for the next attempt.
    pub(crate) fn requeue_hold(&mut self, attempt: AttemptId) {
        self.end_hold(attempt, HoldEnd::Requeued);
        let hold = self.scheduler.holds.remove(&attempt).unwrap();
        let hold = Hold { shares: Vec::new(), end: None, restarts: hold.restarts + 1, ..hold };
        self.scheduler.holds.insert(AttemptId { number: attempt.number + 1, ..attempt }, hold);
    }

    /// A placeholder's script ends with its last keeper.
    pub(super) fn reap_holds(&mut self) {
        for (attempt, hold) in &mut self.scheduler.holds {
            let has_left =
                |(host, _): &(usize, u32)| !self.hosts[*host].keepers.contains_key(attempt);
            if hold.end.is_none() && !hold.shares.is_empty() && hold.shares.iter().all(has_left) {
                hold.end = Some((HoldEnd::Exited, self.now));
            }
        }
    }
}
