//! The chores that keep the master's disk in order and its history up to date.

use std::time::Duration;

use topcluster_model::Name;

use crate::timer::Timer;
use crate::{Archive, Control, Effect, Sample, Task};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
const FORGET_INTERVAL: Duration = Duration::from_secs(60);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const SHARE_INTERVAL: Duration = Duration::from_secs(2);

impl Control {
    /// A reload calls this too, and must put nothing off.
    pub(crate) fn begin_upkeep(&mut self) {
        if self.config.keep.is_some() {
            self.timers.set(Timer::Sample, self.now);
            self.timers.set(Timer::ForgetJobs, self.now);
            self.timers.set_by(Timer::PruneUploads, self.now + PRUNE_INTERVAL);
        }
        self.schedule_sweep();
    }

    pub fn sample(&self) -> Sample {
        let mut sample = Sample { at: self.now, ..Sample::default() };
        for (_, host) in self.engine.hosts() {
            let is_up = host.connected && host.health.drained.is_none();
            let listing = host.listing.as_ref().filter(|it| is_up && it.closed.is_none());
            sample.cores += u64::from(listing.map_or(0, |listing| listing.cores));
            sample.allocated_cores += u64::from(host.allocated_cores);
        }
        let active =
            self.engine.allocations().filter(|it| it.had_hosts() && self.job_in(it.id).is_some());
        sample.active = active.count() as u64;
        sample.queued = self.jobs.len() as u64 - sample.active;
        for vm in self.engine.vms() {
            *if vm.node().is_some() { &mut sample.running_vms } else { &mut sample.pooled_vms } +=
                1;
        }
        sample
    }

    /// A sample is stored only if it differs from the last.
    pub(crate) fn take_sample(&mut self) {
        let sample = self.sample();
        if sample != (Sample { at: sample.at, ..self.last_sample }) {
            self.last_sample = sample;
            self.archive(Archive::Sample(sample));
        }
        self.timers.set(Timer::Sample, self.now + SAMPLE_INTERVAL);
    }

    pub(crate) fn forget_jobs(&mut self) {
        let Some(keep) = self.config.keep else { return };
        self.emit(Effect::Task(Task::ForgetJobs {
            before: self.now.earlier_by(keep),
            now: self.now,
        }));
        self.timers
            .set(Timer::ForgetJobs, self.now + keep.clamp(Duration::from_secs(1), FORGET_INTERVAL));
    }

    pub(crate) fn prune_uploads(&mut self) {
        let submitted = |id| {
            self.job(id)
                .map(|job| job.submitted)
                .or_else(|| Some(self.arrays.get(&id)?.record.submitted))
        };
        let oldest = self.owned.iter().filter_map(|(owner, jobs)| {
            Some((owner.clone(), jobs.iter().filter_map(|(_, id)| submitted(*id)).min()?))
        });
        self.emit(Effect::Task(Task::PruneUploads(oldest.collect())));
        self.timers.set(Timer::PruneUploads, self.now + PRUNE_INTERVAL);
    }

    /// No member of an owner's arrays is made while the owner is over their share.
    pub(crate) fn share_checked(&mut self, owner: Name, is_over: bool) {
        if is_over {
            self.timers.set_by(Timer::CheckShare(owner.clone()), self.now + SHARE_INTERVAL);
            self.over_share.insert(owner);
        } else if self.over_share.remove(&owner) {
            let owned = self.owned.get(&owner).into_iter().flatten().map(|(_, id)| *id);
            self.arrays_to_review.extend(owned.filter(|id| self.arrays.contains_key(id)));
        }
    }
}
