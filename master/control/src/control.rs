//! The master's state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use topcluster_engine::{Allocation, AllocationId, Engine, Time, Timers};
use topcluster_model::{JobId, Name, VmId};

use crate::applications::Applications;
use crate::arrays::OpenArray;
use crate::checkpoints::Leftovers;
use crate::hosts::{Barriers, Links};
use crate::probes::Measurements;
use crate::records::Totals;
use crate::services::Services;
use crate::site_images::SiteImages;
use crate::sizing::SizedRun;
use crate::timer::Timer;
use crate::warming::Warmed;
use crate::{Archive, Config, Counters, Effect, Job, Progress, RecordKey, Sample};

#[derive(Default)]
pub struct Control {
    pub(crate) config: Arc<Config>,
    pub(crate) now: Time,
    pub(crate) engine: Engine,
    pub(crate) totals: Totals,

    /// The open jobs, with the members that have been made.
    pub(crate) jobs: FxHashMap<JobId, Box<Job>>,
    /// Each owner's open jobs and arrays, without members, by name.
    pub(crate) owned: FxHashMap<Name, BTreeSet<(Name, JobId)>>,
    /// The allocations that serve another job than the one that they are named after.
    pub(crate) handed_over: BTreeMap<AllocationId, JobId>,
    /// By the job that they wait for.
    pub(crate) dependents: BTreeMap<JobId, Vec<JobId>>,
    /// What dependents have yet to hear. A chain of them can be longer than the stack is deep.
    pub(crate) announcements: VecDeque<(JobId, Progress)>,

    pub(crate) arrays: BTreeMap<JobId, OpenArray>,
    /// The arrays that may need more members made, or be over.
    pub(crate) arrays_to_review: BTreeSet<JobId>,
    /// The arrays whose handle was cancelled in the scheduler.
    pub(crate) arrays_to_cancel: Vec<JobId>,
    /// The arrays that wait for the scheduler to give their handle an id.
    pub(crate) awaiting_handle: BTreeSet<JobId>,
    /// The arrays that ask for no handle until the array that they are listed under has started.
    pub(crate) awaiting_counterparts: BTreeMap<JobId, BTreeSet<JobId>>,
    /// The owners whose records take more than their share of the master's disk.
    pub(crate) over_share: FxHashSet<Name>,

    pub(crate) leftovers: BTreeMap<JobId, Leftovers>,
    pub(crate) applications: Applications,
    pub(crate) services: Services,
    pub(crate) site_images: SiteImages,
    pub(crate) warmed: Warmed,
    pub(crate) sized_runs: FxHashMap<Name, Vec<SizedRun>>,

    pub(crate) links: Links,
    pub(crate) barriers: Barriers,
    /// The VMs that were told to join the scheduler, and have not been shelved since.
    pub(crate) enrolled: FxHashSet<VmId>,
    pub(crate) measurements: Measurements,
    pub(crate) last_sample: Sample,
    /// When this run of the master began, and when the scheduler last listed its hosts in it.
    pub(crate) began: Time,
    pub(crate) scheduler_seen: Option<Time>,

    pub(crate) timers: Timers<Timer>,
    pub(crate) effects: VecDeque<Effect>,
    /// Absent if nobody stores the state.
    pub(crate) changes: Option<BTreeSet<RecordKey>>,
}

impl Control {
    /// Hosts, allocations and VMs are read here.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Finds an open job, or a member that has been made and is open.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|job| &**job)
    }

    pub fn allocation_of(&self, job: &Job) -> Option<&Allocation> {
        self.engine.allocation(job.allocation()?)
    }

    /// An allocation serves no job if it is an array's handle, or its job has gone on without it.
    #[inline]
    pub fn job_in(&self, allocation: AllocationId) -> Option<&Job> {
        let id = self.handed_over.get(&allocation).unwrap_or(&allocation.job);
        self.job(*id).filter(|job| job.allocation() == Some(allocation))
    }

    pub fn counters(&self) -> &Counters {
        &self.totals.counters
    }

    pub fn vm_name(&self, vm: VmId) -> String {
        vm.name(&self.config.site_name)
    }

    /// Marks the job's record as changed.
    pub(crate) fn job_mut(&mut self, id: JobId) -> Option<&mut Job> {
        let job = self.jobs.get_mut(&id)?;
        self.changes.iter_mut().for_each(|changes| _ = changes.insert(RecordKey::Job(id)));
        Some(job)
    }

    /// Marks the array's record as changed, and has the array reviewed.
    pub(crate) fn array_mut(&mut self, id: JobId) -> Option<&mut OpenArray> {
        let array = self.arrays.get_mut(&id)?;
        self.changes.iter_mut().for_each(|changes| _ = changes.insert(RecordKey::Array(id)));
        self.arrays_to_review.insert(id);
        Some(array)
    }

    pub(crate) fn changed(&mut self, key: RecordKey) {
        if let Some(changes) = &mut self.changes {
            changes.insert(key);
        }
    }

    #[inline]
    pub(crate) fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub(crate) fn archive(&mut self, archive: Archive) {
        self.emit(Effect::Archive(archive));
    }
}
