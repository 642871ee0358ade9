//! How long work takes in tests, and the checks of each effect and each order as it is given.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use topcluster_control::{Archive, Command, Control, Effect, LinkId};
use topcluster_engine::{AllocationId, HostId, HostOrder, SchedulerCall, SchedulerReport};
use topcluster_model::service::{Assigned, Assignment, MeterFailure, Observation, Observed, Usage};
use topcluster_model::{InstallMethod, JobId, Name, VmId};
use topcluster_protocol::host::HostToMaster;
use topcluster_simulation::{Behaviour, Host, Order, Work};

use crate::fixtures::secs;

#[derive(Default)]
pub(crate) struct Watcher {
    /// With it, all times are random and some payloads fail.
    pub(crate) rng: Option<Rng>,
    /// The jobs whose payloads always fail.
    pub(crate) failing: BTreeSet<JobId>,
    pub(crate) stalls: Option<fn(&Work) -> bool>,
    /// With it, each payload runs for this long.
    pub(crate) run_time: Option<Duration>,
    pub(crate) has_full_disk: bool,
    /// What the master has asked for, without polls and listings.
    pub(crate) calls: Vec<SchedulerCall>,
    pub(crate) orders: Vec<HostOrder>,
    /// The names of the same in one list, such as `Launch`, with `Ended` for each job.
    pub(crate) log: Vec<String>,
    pub(crate) last_poll: Option<SchedulerCall>,
    /// The reports that mean the same if they come again later.
    pub(crate) heard: Vec<Heard>,
    pub(crate) ended: BTreeSet<JobId>,
    /// The users' own jobs that were adopted, and those that their owners have had us cancel.
    pub(crate) adopted: BTreeSet<JobId>,
    cancelled: BTreeSet<JobId>,
    /// What has left the archive since the last rerun began.
    pub(crate) reopened: Vec<JobId>,
    pub(crate) lanes: BTreeSet<Name>,
    pub(crate) submitted: BTreeSet<AllocationId>,
    /// A backup has been restored, and hosts may still run what the master knows nothing of.
    pub(crate) has_strays: bool,
    /// So the master may know nothing of some checkpoints.
    pub(crate) was_restored: bool,
    /// What the nodes of a service measure, and those nodes that say nothing.
    pub(crate) hit_rate: Option<Result<f64, MeterFailure>>,
    pub(crate) usage: Option<Usage>,
    pub(crate) silent: BTreeSet<JobId>,
    tenants: BTreeMap<VmId, BTreeSet<Name>>,
}

#[derive(Clone)]
pub(crate) enum Heard {
    Host(LinkId, HostToMaster),
    Scheduler(SchedulerReport),
}

impl Behaviour for Watcher {
    fn duration(&mut self, work: &Work) -> Duration {
        match work {
            Work::Convert(_) => self.log.push("Convert".into()),
            Work::Copy(_) => self.log.push("Copy".into()),
            _ => {}
        }
        match (work, &mut self.rng) {
            (Work::Observe, Some(_)) => secs(5),
            (Work::Observe, None) => secs(1),
            (_, Some(rng)) => Duration::from_millis(1 << rng.u32(..15)),
            (Work::Boot, _) => secs(13),
            (Work::Clone, _) => secs(2),
            (Work::Install(..) | Work::Convert(_), _) => secs(10),
            (Work::Save | Work::Load(_), _) => secs(3),
            // All else that can happen at once comes before a payload's exit.
            (Work::Run(_), _) => self.run_time.unwrap_or(Duration::from_micros(1)),
            _ => Duration::ZERO,
        }
    }

    fn fails(&mut self, work: &Work) -> bool {
        let always = match work {
            Work::Run(payload) => self.failing.contains(&payload.job),
            Work::Save => self.has_full_disk,
            _ => return false,
        };
        always || self.rng.as_mut().is_some_and(|rng| rng.u8(..8) == 0)
    }

    fn stalls(&self, work: &Work) -> bool {
        self.stalls.is_some_and(|stalls| stalls(work))
    }

    fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.as_mut().map_or(0, |rng| (1 << rng.u32(..12)) - 1))
    }

    /// Even hosts are in one rack, and odd ones in another.
    fn round_trip(&self, from: HostId, to: HostId) -> Duration {
        Duration::from_micros(if from.0 % 2 == to.0 % 2 { 100 } else { 10_000 })
    }

    /// Instances are healthy by the next report, unless their command is `false`.
    fn observe(&mut self, job: JobId, assignment: Option<&Assignment>) -> Option<Observation> {
        let observe = |assigned: &Assigned| {
            let healthy = if assigned.program.command == "false" { 0 } else { assigned.instances };
            Observed { port: 2000, healthy, usage: self.usage, ..Observed::default() }
        };
        (!self.silent.contains(&job)).then(|| Observation {
            components: assignment.iter().flat_map(|it| &it.components).map(observe).collect(),
            hit_rate: assignment.and_then(|it| it.meter.as_ref()).and(self.hit_rate.clone()),
        })
    }

    fn before_command(&mut self, command: &Command) {
        use HostToMaster::{Hello, VmReady, VmShelved};
        match command {
            Command::Cancel(id) => drop(self.cancelled.insert(*id)),
            Command::CancelAll { ids, only_queued: false, .. } => self.cancelled.extend(ids),
            _ if self.rng.is_none() => {}
            // These mean something else later, and their link keeps them in order.
            Command::FromHost(_, Hello(_) | VmReady { .. } | VmShelved { .. }) => {}
            Command::FromHost(link, report) => self.heard.push(Heard::Host(*link, report.clone())),
            Command::FromScheduler(report) => self.heard.push(Heard::Scheduler(report.clone())),
            _ => {}
        }
    }

    fn before_effect(&mut self, effect: &Effect, control: &Control, hosts: &[Host]) {
        let name = match effect {
            Effect::Scheduler(call @ SchedulerCall::Poll(_)) => {
                return self.last_poll = Some(call.clone());
            }
            Effect::Scheduler(SchedulerCall::ListSite)
            | Effect::Order(_, HostOrder::KeepImages(_)) => return,
            Effect::Scheduler(call) => {
                if let SchedulerCall::Submit { allocation, .. } = call {
                    assert!(self.submitted.insert(*allocation), "{allocation} was submitted twice");
                    self.check_nothing_runs(allocation.job, hosts);
                    // Hosts refuse the orders for an attempt once they have heard of a later one.
                    let mut earlier =
                        (1..allocation.number).map(|number| AllocationId { number, ..*allocation });
                    assert!(
                        earlier.all(|it| control.job_in(it).is_none()),
                        "{allocation} replaces one in use"
                    );
                    // A keeper from before a requeue or a restore may have had the same name.
                    self.heard.retain(|it| it.allocation() != Some(*allocation));
                    self.lanes.insert(
                        control.engine().allocation(*allocation).unwrap().demand.lane.clone(),
                    );
                }
                self.check_adopted_is_left_alone(call);
                self.calls.push(call.clone());
                format!("{call:?}")
            }
            Effect::Order(_, order) => {
                // The keeper came too early, and a requeue may yet give its name to an allocation.
                if let HostOrder::Dismiss { allocation, .. } = order
                    && control.engine().allocation(*allocation).is_none()
                {
                    self.heard.retain(|it| it.allocation() != Some(*allocation));
                }
                self.orders.push(order.clone());
                format!("{order:?}")
            }
            Effect::Archive(Archive::EndedJob(job)) => {
                assert!(self.ended.insert(job.id), "job {} ended twice", job.id);
                let setbacks = job.faults.len() - job.requeues;
                assert!(
                    setbacks <= crate::fixtures::config().max_requeues || job.checkpoints() > 0
                );
                assert!(control.job(job.id).is_none());
                self.check_nothing_runs(job.id, hosts);
                "Ended".into()
            }
            Effect::Archive(Archive::EndedArray(array)) => {
                return assert!(self.ended.insert(array.id), "array {} ended twice", array.id);
            }
            Effect::Archive(Archive::Accepted { id, .. }) if id.is_adopted() => {
                return assert!(self.adopted.insert(*id), "an id was used twice");
            }
            Effect::Archive(Archive::Reopened(id)) => {
                assert!(self.ended.remove(id), "job {id} was rerun while it was open");
                return self.reopened.push(*id);
            }
            _ => return,
        };
        self.log.push(name.chars().take_while(char::is_ascii_alphabetic).collect());
    }

    fn before_order(&mut self, order: &Order, host: &Host) {
        let Order::Host(order, payload) = order else { return };
        if let (HostOrder::Launch(_), Some(baseline)) =
            (order, payload.as_ref().and_then(|it| it.demand.needs.baseline.as_ref()))
        {
            assert!(host.facts.hardware.has(&baseline.hardware), "launched on other hardware");
        }
        match (order, payload) {
            (HostOrder::Obtain { node, vm, .. }, _) => {
                let (Some(guest), Some(keeper)) =
                    (host.guests.get(vm), host.keepers.get(&node.attempt))
                else {
                    return;
                };
                assert!(
                    guest.node.is_none_or(|other| other == *node),
                    "a VM was given to two nodes"
                );
                let shared =
                    host.facts.images.iter().any(|it| it.name == guest.kind.image && it.shared);
                let mut tenants = self.tenants.get(vm).into_iter().flatten();
                assert!(shared || tenants.all(|it| *it == keeper.user), "{node} got a used VM");
            }
            (HostOrder::Shelve { vm, .. }, _) => {
                let node = host.guests.get(vm).and_then(|guest| host.nodes.get(&guest.node?));
                let is_idle = node.is_none_or(|it| {
                    it.payload.is_none() && matches!(it.work, None | Some(Work::Shelve(_)))
                });
                assert!(is_idle, "a VM was pooled in the middle of a job");
                assert!(host.guests.get(vm).is_none_or(|it| !it.kind.root), "root's VM was pooled");
            }
            (HostOrder::Install { place, order }, _) if host.has(*place) => {
                let is_used = place.vm.is_some_and(|vm| self.tenants.contains_key(&vm));
                let is_kept = order.method == InstallMethod::BuildAndKeep;
                assert!(
                    !(is_used && is_kept) || self.has_strays,
                    "a build was kept from a used VM"
                );
                let beside = host.nodes.values().filter(|it| place.vm.is_none() && it.vm.is_none());
                let payloads = beside.filter_map(|node| node.payload.as_ref());
                let mut in_use = payloads.flat_map(|it| host.facts.to_install(&it.demand.needs));
                assert!(
                    !in_use.any(|app| order.evict.contains(&app.digest)) || self.has_strays,
                    "evicted under a job"
                );
            }
            (HostOrder::Launch(place), Some(payload)) if host.has(*place) => {
                let needs = &payload.demand.needs;
                let (os, stack, apps) = match place.vm.map(|vm| &host.guests[&vm]) {
                    Some(guest) => (&guest.kind.os, needs.stack.iter().collect(), &guest.apps),
                    None => (&host.facts.os, host.facts.to_install(needs), &host.apps),
                };
                let kind = place.vm.map(|vm| &host.guests[&vm].kind);
                let images_owner = kind.and_then(|kind| Some(&kind.own_image.as_ref()?.owner));
                assert_eq!(images_owner, needs.image.as_ref().map(|_| &payload.demand.owner));
                assert_eq!(kind.is_some_and(|kind| kind.root), needs.root);
                assert!(needs.os.as_ref().is_none_or(|wanted| wanted == os), "launched on {os}");
                assert!(
                    stack.iter().all(|app| apps.contains_key(&app.digest)),
                    "{place:?} lacks an application"
                );
                place.vm.map(|vm| {
                    self.tenants.entry(vm).or_default().insert(payload.demand.owner.clone())
                });
            }
            _ => {}
        }
    }
}

impl Heard {
    fn allocation(&self) -> Option<AllocationId> {
        match self {
            Self::Host(_, HostToMaster::KeeperArrived(seen)) => Some(seen.keeper.attempt),
            Self::Host(_, HostToMaster::KeeperLeft { attempt, .. }) => Some(*attempt),
            Self::Host(_, HostToMaster::Report { node, .. }) => Some(node.attempt),
            _ => None,
        }
    }
}

impl Watcher {
    fn check_adopted_is_left_alone(&self, call: &SchedulerCall) {
        use SchedulerCall::{Cancel, Requeue, Revise, Submit, Trim};
        match call {
            Cancel { allocation, .. } if self.cancelled.contains(&allocation.job) => {}
            Cancel { allocation, .. }
            | Requeue { allocation, .. }
            | Revise { allocation, .. }
            | Submit { allocation, .. }
            | Trim { allocation, .. } => assert!(!allocation.job.is_adopted(), "{call:?}"),
            _ => {}
        }
    }

    fn check_nothing_runs(&self, job: JobId, hosts: &[Host]) {
        for (id, node) in hosts.iter().flat_map(|host| &host.nodes) {
            let serves = node.payload.as_ref().map_or(id.attempt.job, |payload| payload.job);
            let is_alive = !matches!(node.work, None | Some(Work::Shelve(_)));
            assert!(serves != job || !is_alive || self.has_strays, "{id} is still alive");
        }
    }
}
