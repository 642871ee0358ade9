//! A batch scheduler. Of a placeholder it knows the shape, the time limit, the allowed hosts and
//! one preferred subset, as a real one does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_engine::{AllocationId, HostChoice, HostId, HostSet, Place, PlaceholderPlan, Time};
use topcluster_model::{
    AttemptId, JobEnd, Name, Obstacle, SchedulerError, SchedulerHost, SchedulerJob, SchedulerQueue,
    Shape, Software, VmId,
};

type Shares = Vec<(HostId, u32)>;
/// A place in the queue. An urgent placeholder comes first.
type Ticket = (bool, u64);

/// When a placeholder may start before the first in the queue.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Backfill {
    Never,
    /// If, by the time limits, it does not delay the first.
    Easy,
    #[default]
    Always,
}

/// How a submission goes wrong.
#[derive(Clone)]
pub enum Mishap {
    Fails(SchedulerError),
    /// It goes unanswered, and takes effect after this long.
    Unanswered(Duration),
}

pub struct Placeholder {
    pub owner: Name,
    pub plan: PlaceholderPlan,
    pub restarts: u32,
    pub is_held: bool,
    /// It is in the grace time of a pre-emption.
    pub is_preempted: bool,
    pub is_resumable: bool,
    pub exit_code: Option<u8>,
    pub(crate) shape: Shape,
    pub(crate) token: String,
    pub(crate) state: State,
    pub(crate) own: Option<Box<OwnJob>>,
}

/// What a job has besides if its owner submitted it, and not the master.
pub(crate) struct OwnJob {
    pub(crate) software: Software,
    /// The allocation that its present start has been given.
    pub(crate) adopted: Option<AllocationId>,
}

pub(crate) enum State {
    Pending(Ticket),
    Running { shares: Shares, due: Time, keepers: usize },
    Ended(JobEnd, Time),
}

/// When the first in the queue will start at the latest, if all keep to their limits.
struct Reservation {
    at: Time,
    /// Cores on its hosts that it will not need then.
    spare: u64,
}

#[derive(Default)]
pub struct Scheduler {
    pub backfill: Backfill,
    /// A resumable job may borrow any idle cores, and is pre-empted when the first in the queue needs them.
    pub lends_cores: bool,
    /// The limit of a placeholder that names none.
    pub default_limit: Duration,
    pub hosts: Vec<SchedulerHost>,
    pub queues: Vec<SchedulerQueue>,
    /// What it says of a pending placeholder. It starts only those that wait for resources.
    pub obstacle: Option<fn(&PlaceholderPlan) -> Obstacle>,
    /// It starts nothing.
    pub is_busy: bool,
    /// It carries out no call.
    pub is_down: bool,
    /// How the next submissions go wrong.
    pub mishaps: VecDeque<Mishap>,
    /// By mark, which as text is also a placeholder's id.
    pub placeholders: FxHashMap<AllocationId, Placeholder>,
    /// Each has the node on which it starts the payload.
    pub inner_jobs: BTreeMap<AllocationId, (SchedulerJob, Place)>,
    /// The VMs that have joined.
    pub guests: BTreeSet<VmId>,
    /// Each host's free cores, and whether it is up.
    free: Vec<(u32, bool)>,
    all_free: u64,
    with_room: HostSet,
    /// Each mark has its placeholder's cores beside it, which spares a pass most look-ups.
    queue: BTreeMap<Ticket, (AllocationId, u64)>,
    submissions: u64,
    by_due: BTreeSet<(Time, AllocationId)>,
    /// The placeholders that run on borrowed cores, in the order of their starts.
    borrowers: Vec<AllocationId>,
    /// Those that have been pre-empted, and whose keepers have yet to hear of it.
    pub(crate) victims: Vec<AllocationId>,
    /// Whether a pass could end otherwise than the last.
    pub(crate) changed: bool,
}

impl Placeholder {
    pub(crate) fn new(owner: Name, plan: PlaceholderPlan, shape: Shape) -> Self {
        Self {
            owner,
            plan,
            restarts: 0,
            is_held: false,
            is_preempted: false,
            is_resumable: false,
            exit_code: None,
            shape,
            token: String::new(),
            state: State::Pending(Ticket::default()),
            own: None,
        }
    }

    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    pub fn end(&self) -> Option<JobEnd> {
        if let State::Ended(end, _) = self.state { Some(end) } else { None }
    }

    pub fn shares(&self) -> &[(HostId, u32)] {
        if let State::Running { shares, .. } = &self.state { shares } else { &[] }
    }

    /// The allocation for which its keepers speak.
    pub fn allocation(&self, mark: AllocationId) -> AllocationId {
        let adopted = self.own.as_ref().and_then(|own| own.adopted);
        adopted.unwrap_or(AttemptId { number: mark.number + self.restarts, ..mark })
    }
}

impl Scheduler {
    /// The hosts are down at first.
    pub(crate) fn new(hosts: Vec<SchedulerHost>, queue: SchedulerQueue) -> Self {
        let free = hosts.iter().map(|host| (host.cores, false)).collect();
        Self { hosts, queues: vec![queue], free, ..Self::default() }
    }

    pub(crate) fn is_up(&self, host: HostId) -> bool {
        self.free[host.0 as usize].1
    }

    pub fn set_up(&mut self, host: HostId, is_up: bool) {
        self.change_host(host, |free| free.1 = is_up);
    }

    fn change_host(&mut self, host: HostId, change: impl FnOnce(&mut (u32, bool))) {
        let usable = |(cores, is_up): (u32, bool)| if is_up { u64::from(cores) } else { 0 };
        let free = &mut self.free[host.0 as usize];
        let before = usable(*free);
        change(free);
        self.all_free = self.all_free - before + usable(*free);
        self.with_room.set(host, usable(*free) > 0);
        self.changed |= usable(*free) > before;
    }

    pub(crate) fn enqueue(&mut self, mark: AllocationId, mut placeholder: Placeholder) {
        self.submissions += 1;
        let ticket = (!placeholder.plan.urgent, self.submissions);
        placeholder.state = State::Pending(ticket);
        if !placeholder.is_held {
            self.queue.insert(ticket, (mark, placeholder.shape.total_cores()));
        }
        self.placeholders.insert(mark, placeholder);
        self.changed = true;
    }

    pub(crate) fn obstacle_to(&self, placeholder: &Placeholder) -> Obstacle {
        let usual = if placeholder.is_held { Obstacle::Other } else { Obstacle::Resources };
        self.obstacle.map_or(usual, |obstacle| obstacle(&placeholder.plan))
    }

    pub(crate) fn running_on(&self, host: HostId) -> Vec<AllocationId> {
        let is_on_it = |mark: &_| self.placeholders[mark].shares().iter().any(|it| it.0 == host);
        self.by_due.iter().map(|(_, mark)| *mark).filter(is_on_it).collect()
    }

    /// Ends a placeholder that is pending or running, and returns what it had.
    pub(crate) fn end(&mut self, mark: AllocationId, end: JobEnd, now: Time) -> Option<Shares> {
        let placeholder = self.placeholders.get_mut(&mark).filter(|it| it.end().is_none())?;
        match std::mem::replace(&mut placeholder.state, State::Ended(end, now)) {
            State::Running { shares, due, .. } => {
                self.by_due.remove(&(due, mark));
                self.borrowers.retain(|other| *other != mark);
                shares.iter().for_each(|(host, cores)| self.change_host(*host, |it| it.0 += cores));
                return Some(shares);
            }
            State::Pending(ticket) => self.changed |= self.queue.remove(&ticket).is_some(),
            State::Ended(..) => {}
        }
        Some(Vec::new())
    }

    /// One pass over the queue, in the middle of which nobody can revise a placeholder.
    pub(crate) fn pass(&mut self, now: Time) -> Vec<AllocationId> {
        let mut started = Vec::new();
        if self.is_busy || !std::mem::take(&mut self.changed) {
            return started;
        }
        while let Some((&ticket, &waiting)) = self.queue.first_key_value()
            && let Some(shares) = self.allocate(waiting)
        {
            started.extend(self.start(ticket, shares, now));
        }
        if self.backfill != Backfill::Never && self.all_free > 0 && self.queue.len() > 1 {
            self.fill(now, &mut started);
        }
        if self.lends_cores && !self.reclaim() {
            self.lend(now, &mut started);
        }
        started
    }

    /// Pre-empts the latest borrowers, if that lets the first in the queue start. Returns whether it does.
    fn reclaim(&mut self) -> bool {
        let Some((_, &waiting)) = self.queue.first_key_value() else { return false };
        let change = |this: &mut Self, mark: &AllocationId, apply: fn(u32, u32) -> u32| {
            for (host, cores) in this.placeholders[mark].shares().to_vec() {
                this.change_host(host, |free| free.0 = apply(free.0, cores));
            }
        };
        let mut order = Vec::from_iter(self.borrowers.iter().rev().copied());
        order.sort_by_key(|mark| !self.placeholders[mark].is_preempted);
        let enough = order.iter().position(|mark| {
            change(self, mark, u32::saturating_add);
            self.allocate(waiting).is_some()
        });
        order.truncate(enough.map_or(usize::MAX, |last| last + 1));
        order.iter().for_each(|mark| change(self, mark, u32::saturating_sub));
        self.changed = false;
        for mark in order.into_iter().filter(|_| enough.is_some()) {
            let placeholder = self.placeholders.get_mut(&mark);
            self.victims.extend(
                placeholder
                    .is_some_and(|it| !std::mem::replace(&mut it.is_preempted, true))
                    .then_some(mark),
            );
        }
        enough.is_some()
    }

    fn lend(&mut self, now: Time, started: &mut Vec<AllocationId>) {
        let Some((&(mut last), _)) = self.queue.first_key_value() else { return };
        while self.all_free > 0 {
            let mut later = self.queue.range((last.0, last.1 + 1)..);
            let fits = |(&ticket, &waiting): (_, &(AllocationId, u64))| {
                Some((
                    ticket,
                    self.allocate(waiting)
                        .filter(|_| self.placeholders[&waiting.0].is_resumable)?,
                ))
            };
            let Some((ticket, shares)) = later.find_map(fits) else { return };
            let mark = self.start(ticket, shares, now);
            self.borrowers.extend(mark);
            started.extend(mark);
            last = ticket;
        }
    }

    fn fill(&mut self, now: Time, started: &mut Vec<AllocationId>) {
        let Some((&(mut last), &(first, cores))) = self.queue.first_key_value() else { return };
        let reserved = self.placeholders[&first].plan.hosts.allowed.clone();
        let mut reservation = self.reserve(&reserved, cores, now);
        loop {
            let mut later = self.queue.range((last.0, last.1 + 1)..);
            let harmless = later.find_map(|(&ticket, &waiting)| {
                let shares = self.allocate(waiting)?;
                let delays =
                    self.backfill == Backfill::Easy && now + self.limit(waiting.0) > reservation.at;
                let taken = if delays { cores_on(&shares, &reserved) } else { 0 };
                (taken <= reservation.spare).then_some((ticket, shares, taken))
            });
            let Some((ticket, shares, taken)) = harmless else { return };
            reservation.spare -= taken;
            last = ticket;
            started.extend(self.start(ticket, shares, now));
        }
    }

    fn limit(&self, mark: AllocationId) -> Duration {
        self.placeholders[&mark].plan.wall_time.unwrap_or(self.default_limit)
    }

    /// A placeholder that is past its limit is expected to end at any moment.
    fn reserve(&self, hosts: &HostSet, wanted: u64, now: Time) -> Reservation {
        let free = hosts.common(&self.with_room).map(|it| u64::from(self.free[it.0 as usize].0));
        let (mut at, mut cores) = (now, free.sum::<u64>());
        let borrowed =
            self.borrowers.iter().map(|mark| cores_on(self.placeholders[mark].shares(), hosts));
        cores += borrowed.sum::<u64>();
        for (due, mark) in self.by_due.iter().filter(|(_, mark)| !self.borrowers.contains(mark)) {
            if cores >= wanted && *due > at {
                break;
            }
            at = at.max(*due);
            cores += cores_on(self.placeholders[mark].shares(), hosts);
        }
        // If too many of its hosts are down, nothing is kept free for it.
        Reservation { at, spare: cores.checked_sub(wanted).unwrap_or(u64::MAX) }
    }

    fn allocate(&self, (mark, cores): (AllocationId, u64)) -> Option<Shares> {
        let placeholder = (cores <= self.all_free).then(|| &self.placeholders[&mark]);
        let placeholder = placeholder.filter(|it| self.obstacle_to(it) == Obstacle::Resources)?;
        let HostChoice { preferred, allowed } = &placeholder.plan.hosts;
        preferred.iter().chain([allowed]).find_map(|hosts| self.first_fit(hosts, placeholder.shape))
    }

    fn first_fit(&self, hosts: &HostSet, shape: Shape) -> Option<Shares> {
        let (mut shares, mut missing) = (Vec::new(), shape.total_cores() as u32);
        for host in hosts.common(&self.with_room) {
            let cores = match (shape, self.free[host.0 as usize].0) {
                (Shape::Cores(_), free) => free.min(missing),
                (Shape::Nodes { cores_each, .. }, free) if cores_each <= free => cores_each,
                _ => continue,
            };
            shares.push((host, cores));
            missing -= cores;
            if missing == 0 {
                return Some(shares);
            }
        }
        None
    }

    fn start(&mut self, ticket: Ticket, shares: Shares, now: Time) -> Option<AllocationId> {
        let (mark, _) = self.queue.remove(&ticket)?;
        shares.iter().for_each(|(host, cores)| self.change_host(*host, |free| free.0 -= cores));
        let (due, keepers) = (now + self.limit(mark), shares.len());
        self.by_due.insert((due, mark));
        self.placeholders.get_mut(&mark)?.state = State::Running { shares, due, keepers };
        Some(mark)
    }
}

fn cores_on(shares: &[(HostId, u32)], hosts: &HostSet) -> u64 {
    let on_them = shares.iter().filter(|(host, _)| hosts.contains(*host));
    on_them.map(|(_, cores)| u64::from(*cores)).sum()
}
