//! Forgetting what no job has used for as long as jobs are kept, and telling the driver what it must spare.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use topcluster_engine::Time;
use topcluster_model::Name;

use crate::timer::Timer;
use crate::{Control, Effect, RecordKey, Sweep, Task};

/// A sweep looks at every open job, and so is rare unless jobs are kept very briefly.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);

impl Control {
    pub(crate) fn schedule_sweep(&mut self) {
        if let Some(keep) = self.config.keep {
            let interval = keep.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
            self.timers.set_by(Timer::Sweep, self.now + interval);
        }
    }

    pub(crate) fn sweep(&mut self) {
        let Some(keep) = self.config.keep else { return };
        let (before, wanted) = (self.now.earlier_by(keep), self.wanted_applications());
        self.engine.forget_unused(before, &wanted);
        self.forget_sized_runs(before);
        self.enrolled.retain(|vm| self.engine.vm(*vm).is_some());
        // A job may be held for ever, while others that wait for it come and go.
        self.dependents.retain(|_, waiting| {
            waiting.retain(|id| self.jobs.contains_key(id) || self.arrays.contains_key(id));
            !waiting.is_empty()
        });
        let sweep = Sweep {
            now: self.now,
            before,
            builds: self.engine.builds_in_demand(&wanted),
            bundles: self.bundles_in_use(),
            allocated: self.engine.allocations().map(|alloc| alloc.id.job).collect(),
        };
        self.emit(Effect::Task(Task::Sweep(Box::new(sweep))));
        self.schedule_sweep();
    }

    fn forget_sized_runs(&mut self, before: Time) {
        let idle = self.sized_runs.extract_if(|_, runs| runs.iter().all(|it| it.ended < before));
        for owner in Vec::from_iter(idle.map(|(owner, _)| owner)) {
            self.changed(RecordKey::SizedRuns(owner));
        }
    }

    fn wanted_applications(&self) -> FxHashSet<Name> {
        let of_arrays = self.arrays.values().map(|array| &array.record.demand);
        let demands = self.jobs.values().map(|job| &job.demand).chain(of_arrays);
        demands.flat_map(|demand| &demand.needs.stack).map(|app| app.digest.clone()).collect()
    }

    /// Those from which jobs can still be made. A job that has been made names its own in the store.
    fn bundles_in_use(&self) -> BTreeSet<String> {
        let mut offers = Vec::from_iter(self.arrays.values().map(|array| &array.offer));
        offers.push(&self.applications.offer);
        // Most arrays share one offer.
        offers.sort_unstable_by_key(|offer| Arc::as_ptr(offer));
        offers.dedup_by_key(|offer| Arc::as_ptr(offer));
        let offered = offers.into_iter().flat_map(|offer| offer.hashes.values());
        offered
            .chain(&self.applications.unreadable)
            .chain(self.services.bundles())
            .cloned()
            .collect()
    }
}
