//! The engine's state, and what may be read of it.

use std::collections::{BTreeSet, VecDeque};

use topcluster_addl::Platform;
use topcluster_model::{Name, NodeId};

use crate::allocations::Allocations;
use crate::backlog::Backlog;
use crate::cache::{Builds, KeptImages, OwnImages, Pool, Usage};
use crate::hosts::Cluster;
use crate::placeholders::Placeholders;
use crate::timer::Timer;
use crate::{
    Action, Allocation, AllocationId, Config, Host, HostId, HostOrder, RecordKey, SchedulerCall,
    Time, Timers,
};

#[derive(Default)]
pub struct Engine {
    pub(crate) config: Config,
    pub(crate) now: Time,
    /// While an allocation is being changed, it is out of these.
    pub(crate) allocations: Allocations,
    pub(crate) backlog: Backlog,
    pub(crate) placeholders: Placeholders,
    pub(crate) cluster: Cluster,
    pub(crate) pool: Pool,
    pub(crate) usage: Usage,
    pub(crate) builds: Builds,
    pub(crate) own_images: OwnImages,
    pub(crate) kept_images: KeptImages,
    pub(crate) timers: Timers<Timer>,
    /// The blocked nodes whose blocker is done.
    pub(crate) woken: VecDeque<NodeId>,
    pub(crate) actions: VecDeque<Action>,
    /// Absent if nobody stores the state.
    pub(crate) changes: Option<BTreeSet<RecordKey>>,
}

/// What the engine is waiting on. All are zero once the last allocation has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub requests: usize,
    pub allocations: usize,
    /// The requests and allocations that have no nodes yet, as the pool's values count them.
    pub queued: usize,
    pub placeholders: usize,
    pub pending_placeholders: usize,
    pub submissions: usize,
    pub scheduler_ids: usize,
    /// The builds that are being made in order to be kept, and the images that are being fetched.
    pub builds: usize,
    pub blocked_nodes: usize,
    pub deadlines_and_leases: usize,
}

impl Engine {
    /// Gives a host an id if its name is new.
    pub fn host_id(&mut self, name: &str) -> HostId {
        self.host_named(name).unwrap_or_else(|| {
            let id = self.cluster.add(Host::new(name.into()));
            self.changed(RecordKey::Host(id));
            id
        })
    }

    pub fn host_named(&self, name: &str) -> Option<HostId> {
        self.cluster.id_of(name)
    }

    pub fn host(&self, id: HostId) -> &Host {
        self.cluster.host(id)
    }

    pub fn hosts(&self) -> impl Iterator<Item = (HostId, &Host)> {
        self.cluster.hosts()
    }

    /// The platforms of all hosts and images.
    pub fn platforms(&self) -> BTreeSet<Platform> {
        self.cluster.platforms()
    }

    /// The only groups that matter in [`crate::Needs::groups`].
    pub fn image_groups(&self) -> &BTreeSet<Name> {
        &self.cluster.image_groups
    }

    /// The queues that the site has listed for us.
    pub fn queues(&self) -> &[topcluster_model::SchedulerQueue] {
        &self.cluster.queues
    }

    pub fn is_paused(&self) -> bool {
        self.backlog.paused
    }

    #[inline]
    pub fn allocation(&self, id: AllocationId) -> Option<&Allocation> {
        self.allocations.get(id)
    }

    /// They come in no order.
    pub fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter()
    }

    /// The allocation whose placeholder or inner job has this id in the scheduler.
    pub fn allocation_with_scheduler_id(&self, id: &str) -> Option<AllocationId> {
        self.placeholders.by_id.get(id).copied()
    }

    pub fn activity(&self) -> Activity {
        let is_counted = |timer: &&Timer| {
            matches!(timer, Timer::Deadline(_) | Timer::Lease(_) | Timer::TotalTime(_))
        };
        Activity {
            requests: self.backlog.requests.len(),
            allocations: self.allocations.len(),
            queued: self.usage.queued as usize,
            placeholders: self.placeholders.owners.values().map(|owner| owner.open.len()).sum(),
            pending_placeholders: self.placeholders.pending.len(),
            submissions: self.placeholders.submitting.len(),
            scheduler_ids: self.placeholders.by_id.len(),
            builds: self.builds.builders.len() + self.own_images.fetchers.len(),
            blocked_nodes: self.builds.waiting_for.values().map(Vec::len).sum(),
            deadlines_and_leases: self.timers.all().filter(is_counted).count(),
        }
    }

    pub(crate) fn call(&mut self, call: SchedulerCall) {
        self.actions.push_back(Action::Scheduler(call));
    }

    pub(crate) fn send(&mut self, host: HostId, order: HostOrder) {
        self.actions.push_back(Action::Host(host, order));
    }

    pub(crate) fn changed(&mut self, key: RecordKey) {
        if let Some(changes) = &mut self.changes {
            changes.insert(key);
        }
    }
}
