//! What users see of a resumable job.

use topcluster_api::{LastCheckpoint, Resumable};
use topcluster_model::clock::spelt;

use crate::control::Control;
use crate::jobs::{Job, Run};

impl Control {
    pub(super) fn resumable_status(&self, job: &Job, run: &Run) -> Option<Resumable> {
        let (terms, history) = (job.demand.resumable.as_ref()?, job.checkpoints.as_ref());
        let alloc = self.allocation_of(job);
        let earlier = job.earlier_run_time().as_secs_f64();
        let last = history.map(|history| &history.latest).map(|checkpoint| LastCheckpoint {
            saved: checkpoint.stopped().unwrap_or(std::time::UNIX_EPOCH),
            cause: checkpoint.cause.to_string(),
            size_mib: checkpoint.size_mib(),
            seconds: checkpoint.took().as_secs_f64(),
            outdated: checkpoint.is_outdated
                || alloc.is_some_and(|it| it.launched)
                || run.marks.started.is_some(),
        });
        Some(Resumable {
            used_seconds: earlier + run.seconds(job.submitted, self.now).run,
            total_seconds: terms.total_time.as_secs_f64(),
            last,
            failure: alloc.and_then(|alloc| alloc.saves.as_ref()?.failure.clone()),
        })
    }

    pub(super) fn explain_checkpoints(&self, job: &Job, run: &Run) -> Vec<String> {
        let (Some(status), Some(baseline)) =
            (self.resumable_status(job, run), &job.demand.needs.baseline)
        else {
            return Vec::new();
        };
        let (used, total) = (spelt(status.used_seconds), spelt(status.total_seconds));
        let mut reasons = vec![
            format!("It is resumable, and has run for {used} of at most {total}."),
            format!(
                "It runs only on hosts that have the CPU model {}, the machine type {} and build {} of {}.",
                baseline.hardware.cpu,
                baseline.hardware.pc,
                baseline.image.build,
                baseline.image.name
            ),
        ];
        reasons.extend(status.last.map(|LastCheckpoint { cause, size_mib, seconds, .. }| {
            format!("Checkpoint {} has {size_mib} MiB, and took {seconds:.1} s. It was made because {cause}.", job.checkpoints())
        }));
        let running = self.allocation_of(job).filter(|alloc| alloc.is_running());
        reasons.extend(running.and_then(|alloc| {
            let (left, lead) =
                (self.engine.save_time(alloc)? - self.now, self.engine.lead_time(alloc));
            Some(format!(
                "It will be saved in {}, which leaves up to {} for that.",
                spelt(left.as_secs_f64()),
                spelt(lead.as_secs_f64())
            ))
        }));
        reasons
    }
}
