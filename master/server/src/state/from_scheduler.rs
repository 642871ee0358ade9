//! What the scheduler says, as the engine's events.

use topcluster_engine::{
    self as engine, Event, HoldState, Listing, Name, Phase, Place, Queue, Time,
};
use topcluster_model::{HoldEnd, VmId};
use topcluster_protocol::node::NodeOrder;
use topcluster_schedulers::{JobRole, SchedulerQueue, Sighting, SightingState, SiteLimits};

use super::{REQUEUES_BY_DEFAULT, State};
use crate::scheduling::Task;
use crate::store::Table;

impl State {
    pub(crate) fn site_listed(&mut self, limits: SiteLimits) {
        let mut hosts = Vec::new();
        for host in limits.hosts {
            let queues = host.queues.into_iter().map(Into::into).collect();
            let (asleep, closed) = (host.asleep, host.closed.map(Into::into));
            let listing =
                Listing { cores: host.cores, memory_mib: host.memory_mib, queues, asleep, closed };
            hosts.push((self.engine.host_id(&host.name), listing));
        }
        let queue = |queue: SchedulerQueue| Queue {
            name: queue.name.into(),
            max_wall_time: queue.max_wall_time,
            default_memory_per_core_mib: queue.default_memory_per_core_mib,
            max_memory_per_core_mib: queue.max_memory_per_core_mib,
        };
        let queues = limits.queues.into_iter().map(queue).collect();
        self.handle(Event::SiteListed { hosts, queues });
        if self.requeues_by_default != limits.requeues_by_default {
            self.requeues_by_default = limits.requeues_by_default;
            // A flag always serialises.
            let _ = self.store.put(Table::Meta, REQUEUES_BY_DEFAULT, &limits.requeues_by_default);
        }
    }

    /// A VM's name is never used again, so one that we have forgotten cannot be about to join.
    /// A controller that lost its state can bring back a pooled VM's record: that VM goes first.
    pub(crate) fn guests_listed(&mut self, asked: Time, mut names: Vec<String>) {
        names.retain(|name| {
            let Some(id) = VmId::from_name(name, &self.config.name.0) else { return false };
            let last_used = self.engine.vm(id).map(|vm| vm.last_used);
            last_used.is_none_or(|last_used| last_used < asked && self.engine.evict(id).is_ok())
        });
        if !names.is_empty() {
            self.ask_scheduler(Task::Unregister(None, names));
        }
    }

    pub(crate) fn polled(&mut self, asked: Time, owners: Vec<Name>, sightings: Vec<Sighting>) {
        let (holds, inner_jobs): (Vec<_>, _) =
            sightings.into_iter().partition(|sighting| sighting.role == JobRole::Hold);
        for sighting in inner_jobs {
            self.inner_job_seen(sighting);
        }
        let hold = |sighting: Sighting| engine::Sighting {
            attempt: sighting.attempt,
            id: sighting.id.into(),
            owner: sighting.owner.into(),
            restarts: sighting.restarts,
            is_preempted: sighting.is_preempted,
            time_limit: sighting.time_limit,
            exit_code: sighting.exit_code,
            state: match sighting.state {
                SightingState::Pending { reason, obstacle } => {
                    HoldState::Pending { reason, obstacle }
                }
                SightingState::Running => HoldState::Running,
                SightingState::Ended(end) => HoldState::Ended(end),
            },
        };
        self.handle(Event::Polled { asked, owners, holds: holds.into_iter().map(hold).collect() });
    }

    fn inner_job_seen(&mut self, sighting: Sighting) {
        let Sighting { attempt, id, state, restarts, .. } = sighting;
        let current = self.engine.job_at(attempt).map(|job| job.attempt.inner_id.as_deref());
        match (current, state) {
            // It was submitted just as its attempt was given up, and its nodes are gone.
            (None, SightingState::Pending { .. }) => self.ask_scheduler(Task::Cancel(id)),
            _ if current != Some(Some(&id)) => {}
            _ if restarts > 0 => self.handle(Event::InnerEnded { attempt, end: HoldEnd::Requeued }),
            (_, SightingState::Ended(end)) => self.handle(Event::InnerEnded { attempt, end }),
            (_, SightingState::Running) => self.handle(Event::InnerRuns { attempt }),
            (_, SightingState::Pending { .. }) => {}
        }
    }

    /// The job may have been cancelled while its enrolment was being drawn up.
    pub(crate) fn join(&mut self, place: Place, order: NodeOrder) {
        let job = self.engine.job_at(place.node.attempt);
        if job.is_some_and(|job| job.attempt.phase == Phase::Joining) {
            self.order(place, order);
        }
    }
}
