//! What the scheduler's reports mean for the master, besides what the engine makes of them.

use topcluster_engine::{Event, SchedulerReport};

use crate::{Control, RecordKey};

impl Control {
    pub(crate) fn scheduler_said(&mut self, report: SchedulerReport) {
        let is_listing = matches!(report, SchedulerReport::Listed(_));
        if let SchedulerReport::Listed(inventory) = &report
            && self.totals.no_requeue_by_default == inventory.requeues_by_default
        {
            self.totals.no_requeue_by_default = !inventory.requeues_by_default;
            self.changed(RecordKey::Totals);
        }
        self.engine.handle(Event::Scheduler(report));
        self.arrays_to_review.extend(std::mem::take(&mut self.awaiting_handle));
        if is_listing {
            self.scheduler_seen = Some(self.now);
            self.resume_probes();
        }
    }
}
