//! The engine's state, and the way from an event or a timer to the code that handles it.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use topcluster_model::{AttemptId, JobId, NodeId};

use crate::cache::{Builds, Pool, Usage};
use crate::lifecycle::{Backlog, Holds};
use crate::site::Site;
use crate::timers::{Timer, Timers};
use crate::{Action, Config, Event, Host, HostId, Job, Name, Phase, Platform, RecordKey, Time};

pub struct Engine {
    pub(crate) config: Config,
    pub(crate) now: Time,
    /// Those that have not ended. While a job is being handled it is out of this map.
    pub(crate) jobs: FxHashMap<JobId, Box<Job>>,
    pub(crate) last_job: u64,
    pub(crate) backlog: Backlog,
    pub(crate) holds: Holds,
    pub(crate) site: Site,
    pub(crate) pool: Pool,
    pub(crate) usage: Usage,
    pub(crate) builds: Builds,
    pub(crate) timers: Timers,
    /// Blocked nodes whose blocker is done.
    pub(crate) woken: VecDeque<NodeId>,
    actions: VecDeque<Action>,
    /// Absent if nobody stores the state.
    pub(crate) changes: Option<BTreeSet<RecordKey>>,
}

/// What the engine is waiting on. All are zero once the last job has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub jobs: usize,
    /// Those whose hold has not started.
    pub queued_jobs: usize,
    pub holds: usize,
    pub pending_holds: usize,
    pub submissions: usize,
    /// Builds that are being made in order to be kept.
    pub builds: usize,
    pub blocked_nodes: usize,
    /// Deadlines and leases.
    pub job_timers: usize,
}

impl Engine {
    /// An engine whose state is never stored. See [`Engine::restore`] for the other kind.
    pub fn new(config: Config, now: Time) -> Self {
        let mut engine = Self {
            config,
            now,
            jobs: FxHashMap::default(),
            last_job: 0,
            backlog: Backlog::default(),
            holds: Holds::default(),
            site: Site::default(),
            pool: Pool::default(),
            usage: Usage::default(),
            builds: Builds::default(),
            timers: Timers::default(),
            woken: VecDeque::new(),
            actions: VecDeque::new(),
            changes: None,
        };
        engine.poll_soon();
        engine
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        self.now = now;
        if event.host().is_some_and(|host| !self.site.knows(host)) {
            return;
        }
        match event {
            Event::Cancel(id) => self.with_job(id, Self::cancel),
            Event::Withhold(id) => self.with_job(id, Self::withhold),
            Event::Release(id) => self.with_job(id, Self::release),
            Event::Abandon { job, reason } => {
                self.with_job(job, |engine, job| engine.node_failed(job, reason, false));
            }
            Event::Restored(id) => self.with_job(id, Self::doubt),
            Event::Pause(paused) => self.pause(paused),
            Event::Drain { host, reason } => self.drain(host, reason),
            Event::SiteListed { hosts, queues } => self.site_listed(hosts, queues),
            Event::HoldSubmitted { attempt, result } => self.hold_submitted(attempt, result),
            Event::HoldEnded { attempt, end } => {
                self.with_attempt(attempt, |engine, job| engine.hold_ended(job, end));
            }
            Event::Polled { asked, owners, holds } => self.polled(asked, owners, holds),
            Event::InnerSubmitted { attempt, id } => {
                self.with_attempt(attempt, |_, job| job.attempt.inner_id = Some(id));
            }
            Event::InnerLost { attempt, reason } => {
                self.with_attempt(attempt, |engine, job| engine.inner_lost(job, reason));
            }
            Event::InnerEnded { attempt, end } => {
                self.with_attempt(attempt, |engine, job| engine.inner_ended(job, end));
            }
            Event::InnerRuns { attempt } => self.with_attempt(attempt, Self::inner_runs),
            Event::Unregistered { attempt } => self.with_attempt(attempt, Self::unregistered),
            Event::HostConnected(arrival) => self.host_connected(*arrival),
            Event::HostDisconnected(host) => self.host_disconnected(host),
            Event::KeeperArrived { host, keeper } => self.keeper_arrived(host, keeper),
            Event::KeeperLeft { host, attempt } => {
                self.with_attempt(attempt, |engine, job| engine.keeper_left(job, host));
            }
            Event::VmReady { vm, address } => {
                self.with_node_of(vm, |engine, job, rank| engine.vm_ready(job, rank, address));
            }
            Event::VmUsed { vm, usage } => {
                self.with_node_of(vm, |_, job, rank| {
                    job.attempt.node_mut(rank).usage = Some(usage)
                });
            }
            Event::VmShelved { vm, disk_mib } => self.vm_shelved(vm, disk_mib),
            Event::VmGone { vm, cause } => {
                self.blame_for_vm(vm, &cause);
                self.vm_gone(vm, cause);
            }
            Event::Installed { node, digest, size_mib, build_kept } => {
                self.with_attempt(node.attempt, |engine, job| {
                    engine.installed(job, node.rank, &digest, size_mib, build_kept);
                });
            }
            Event::Joined { node } => {
                self.with_attempt(node.attempt, |engine, job| engine.joined(job, node.rank));
            }
            Event::Started { attempt } => self.with_attempt(attempt, Self::started),
            Event::Exited { attempt, exit } => {
                self.with_attempt(attempt, |engine, job| engine.exited(job, exit));
            }
            Event::NodeFailed { node, reason, site_fault } => {
                if site_fault {
                    self.blame(node, &reason);
                }
                self.with_attempt(node.attempt, |engine, job| {
                    engine.node_failed(job, reason, site_fault);
                });
            }
            Event::Finished { node } => {
                self.with_attempt(node.attempt, |engine, job| engine.finished(job, node.rank));
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.now = now;
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Poll => self.poll_scheduler(),
                Timer::SiteChanged => self.site_settled(),
                Timer::PollOwner(owner) => self.poll_owners([owner]),
                Timer::LaneRetry(lane) => self.backlog.retry_lane(&lane),
                Timer::Deadline(id) => self.with_job(id, Self::deadline_passed),
                Timer::Lease(id) => self.with_job(id, Self::lease_ran_out),
                Timer::NextGroup(id) | Timer::Patience(id) => self.revise_hold(id),
                Timer::Pardon(host) => self.pardon(host),
                Timer::Expire(vm) => self.discard_vm(vm),
            }
        }
    }

    /// Decisions that depend on many events are put off until here, and then made once.
    pub fn poll_action(&mut self) -> Option<Action> {
        while let Some(node) = self.woken.pop_front() {
            self.with_attempt(node.attempt, |engine, job| engine.wake(job, node.rank));
        }
        if self.actions.is_empty() {
            self.revise_next_holds();
            self.submit_from_backlog();
        }
        self.actions.pop_front()
    }

    /// The id for a host's name, new if the name is.
    pub fn host_id(&mut self, name: &str) -> HostId {
        self.site.id_of(name).unwrap_or_else(|| {
            let id = self.site.add(Host::new(name.into()));
            self.changed(RecordKey::Host(id));
            id
        })
    }

    pub fn host(&self, id: HostId) -> &Host {
        self.site.host(id)
    }

    pub fn hosts(&self) -> impl Iterator<Item = (HostId, &Host)> {
        self.site.hosts()
    }

    /// Those of all hosts and images.
    pub fn platforms(&self) -> BTreeSet<Platform> {
        self.site.platforms()
    }

    /// The only groups that matter in [`crate::Needs::groups`].
    pub fn image_groups(&self) -> &BTreeSet<Name> {
        &self.site.image_groups
    }

    /// Nothing once it has ended.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|job| &**job)
    }

    /// Those that have not ended, in no order.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().map(|job| &**job)
    }

    /// The job, if this is its current attempt.
    pub fn job_at(&self, attempt: AttemptId) -> Option<&Job> {
        self.job(attempt.job).filter(|job| job.attempt.id == attempt)
    }

    pub fn activity(&self) -> Activity {
        Activity {
            jobs: self.jobs.len(),
            queued_jobs: self.usage.queued as usize,
            holds: self.holds.owners.values().map(|owner| owner.open.len()).sum(),
            pending_holds: self.holds.pending.len(),
            submissions: self.holds.submitting.len(),
            builds: self.builds.builders.len(),
            blocked_nodes: self.builds.waiting_for.values().map(Vec::len).sum(),
            job_timers: self.timers.count_for_jobs(),
        }
    }

    pub(crate) fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// Lets `change` work on a job beside the rest of the state, then takes the job as far as it
    /// can go.
    pub(crate) fn with_job(&mut self, id: JobId, change: impl FnOnce(&mut Self, &mut Job)) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        change(self, &mut job);
        self.advance(&mut job);
        self.changed(RecordKey::Job(id));
        if job.attempt.phase == Phase::Ended {
            self.act(Action::Concluded(job));
        } else {
            self.jobs.insert(id, job);
        }
    }

    pub(crate) fn with_attempt(&mut self, id: AttemptId, change: impl FnOnce(&mut Self, &mut Job)) {
        if self.job_at(id).is_some() {
            self.with_job(id.job, change);
        }
    }
}
