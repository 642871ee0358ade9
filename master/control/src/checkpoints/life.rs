//! What becomes of a resumable job when its allocation ends, and at its owner's word.

use std::sync::Arc;

use topcluster_engine::{Allocation, Demand, Ending, Event, Needs};
use topcluster_model::{JobId, SaveCause};

use super::history::History;
use crate::control::Control;
use crate::error::CommandError;
use crate::jobs::{Allocated, Job, JobState, Outcome};

const RESTORED: &str = "the site was restored from a backup";

impl Control {
    /// What the job's next allocation is asked for with.
    pub(crate) fn next_demand(&mut self, id: JobId) -> Option<Arc<Demand>> {
        let job = self.jobs.get(&id)?;
        if let Some(history) = &job.checkpoints {
            return Some(Arc::new(self.engine.resuming(
                &job.demand,
                &history.latest,
                history.used,
            )));
        }
        // Until it has a checkpoint, it can still have the site's present image and hosts.
        let needs = &job.demand.needs;
        let fresh = needs.baseline.as_ref().and_then(|_| self.engine.choose_baseline(needs, &[]));
        if let Some(baseline) = fresh.filter(|it| Some(it) != needs.baseline.as_ref()) {
            let needs = Arc::new(Needs { baseline: Some(baseline), ..(**needs).clone() });
            let demand = Demand { needs, ..(*job.demand).clone() };
            // While an image is being replaced, too few hosts may have the new one.
            if self.engine.admit(&demand).is_ok() {
                self.job_mut(id)?.demand = Arc::new(demand);
                self.keep_images_of(id);
            }
        }
        Some(self.job(id)?.demand.clone())
    }

    pub(crate) fn keep_images_of(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        if let Some(baseline) = &job.demand.needs.baseline {
            let own = job.checkpoints.as_ref().and_then(|it| it.latest.image.as_ref());
            let images = (baseline.image.clone(), own.map(|image| image.key(&job.demand.owner)));
            self.engine.rest_on(id, Some(images));
        }
    }

    /// Returns whether the job goes on from a checkpoint, now or when it is resumed.
    pub(crate) fn keep_for_resuming(&mut self, id: JobId, alloc: &Allocation) -> bool {
        let max_setbacks = self.config.engine.max_requeues;
        let (Some(ending), Some(job)) =
            (alloc.ending(), alloc.saves.as_ref().and(self.job_mut(id)))
        else {
            return false;
        };
        if let Some(latest) = alloc.checkpoint().filter(|_| *ending == Ending::Checkpointed) {
            let first = || Box::new(History::beginning(job.attempt, latest.clone()));
            let history = job.checkpoints.get_or_insert_with(first);
            history.held =
                (latest.cause == SaveCause::Request).then(|| "it was saved as asked".into());
            (history.count, history.setbacks, history.latest) = (history.count + 1, 0, latest);
        }
        let Some(history) = &mut job.checkpoints else { return false };
        let goes_on = !id.is_adopted() || alloc.will_restart();
        let reason = Outcome::from(ending).to_string();
        match ending {
            Ending::Exited(_) | Ending::Cancelled => return false,
            Ending::Failed(_) if alloc.launched => return false,
            _ if !goes_on => return false,
            _ if alloc.in_doubt => history.hold_as_outdated(RESTORED),
            Ending::Checkpointed if history.latest.is_outdated => {
                history.hold_as_outdated(RESTORED)
            }
            Ending::Checkpointed | Ending::Withdrawn => {}
            _ if alloc.launched => {
                history.hold_as_outdated(&reason);
                job.faults.push(reason);
            }
            _ if history.held.is_some() => {}
            Ending::Failed(_) => history.held = Some(reason),
            _ if alloc.was_taken_away() => {}
            _ => {
                history.setbacks += 1;
                history.held = (history.setbacks > max_setbacks)
                    .then(|| format!("it could not be resumed: {reason}"));
                job.faults.push(reason);
            }
        }
        history.add_times(alloc.marks, *ending == Ending::Checkpointed);
        let (is_held, array) = (history.held.is_some(), job.array);
        (job.attempt, job.state) = (job.attempt + 1, JobState::Blocked(Box::default()));
        self.keep_images_of(id);
        if alloc.launched {
            self.prune_for(id, alloc.nodes.first().map(|node| node.host), 0);
        }
        self.arrays_to_review.extend(array);
        if !id.is_adopted() {
            self.queue_if_free(id);
        } else if let Some(demand) = self.next_demand(id) {
            let next = self.engine.await_restart(alloc, demand, is_held);
            self.job_mut(id)
                .into_iter()
                .for_each(|job| job.state = JobState::Allocated(Allocated::new(next)));
        }
        true
    }

    /// The job, or the open members of an array.
    fn resumable_among(&self, id: JobId) -> Result<Vec<JobId>, CommandError> {
        let demand = self
            .job(id)
            .map(|job| &job.demand)
            .or(self.arrays.get(&id).map(|it| &it.record.demand));
        match demand.map(|demand| demand.resumable.is_some()) {
            Some(true) => {
                Ok(self.members_of(id).into_iter().chain(self.job(id).map(|job| job.id)).collect())
            }
            Some(false) => Err(CommandError::NotResumable(id)),
            None if self.find(id).is_some_and(|it| it.outcome().is_none()) => {
                Err(CommandError::NothingToSave(id))
            }
            None => Err(CommandError::HasEnded(id)),
        }
    }

    pub(crate) fn checkpoint(&mut self, id: JobId) -> Result<(), CommandError> {
        let mut has_any = false;
        for id in self.resumable_among(id)? {
            let Some(job) = self.job(id) else { continue };
            // It is too late to hold a job that the scheduler has started again.
            let adopted = self.allocation_of(job).and_then(|alloc| alloc.adopted.as_ref());
            let has_hosts = self.has_nodes(job) || adopted.is_some_and(|it| !it.hosts.is_empty());
            match job.allocation().filter(|_| has_hosts) {
                Some(allocation) => {
                    self.engine.handle(Event::Checkpoint(allocation, SaveCause::Request))
                }
                None if job.is_checkpointed() => {}
                None if job.checkpoints.is_some() => {
                    self.set_waiting(id, Some("it was held between two allocations"))
                }
                None => continue,
            }
            has_any = true;
        }
        if has_any { Ok(()) } else { Err(CommandError::NothingToSave(id)) }
    }

    /// Changes nothing if any of an array's members would have to be rewound against its owner's will.
    pub(crate) fn resume_job(&mut self, id: JobId, may_rewind: bool) -> Result<(), CommandError> {
        let mut waiting = self.resumable_among(id)?;
        waiting.retain(|id| self.job(*id).is_some_and(Job::is_checkpointed));
        let is_outdated = |id: &&JobId| {
            self.job(**id)
                .and_then(|job| job.checkpoints.as_ref())
                .is_some_and(|it| it.latest.is_outdated)
        };
        match waiting.iter().find(is_outdated) {
            Some(outdated) if !may_rewind => return Err(CommandError::Outdated(*outdated)),
            _ if waiting.is_empty() => return Err(CommandError::NotCheckpointed(id)),
            _ => {}
        }
        waiting.into_iter().for_each(|id| self.set_waiting(id, None));
        Ok(())
    }

    /// The job has a checkpoint and no nodes.
    pub(crate) fn set_waiting(&mut self, id: JobId, reason: Option<&str>) {
        let is_held = reason.is_some();
        let Some(job) = self.job_mut(id) else { return };
        let allocation = job.allocation();
        job.checkpoints
            .iter_mut()
            .for_each(|it| (it.held, it.setbacks) = (reason.map(Into::into), 0));
        match allocation.filter(|_| id.is_adopted()) {
            Some(allocation) => self.engine.hold_restart(allocation, is_held),
            None if is_held => self.give_up_turn(id),
            None => {
                if let JobState::Blocked(blockers) = &mut job.state {
                    blockers.restored = false;
                }
                self.queue_if_free(id);
            }
        }
    }

    /// After a backup was restored, nothing shows whether a job that waited has been resumed since.
    pub(crate) fn doubt_checkpoint(&mut self, id: JobId) {
        let is_waiting = self.job(id).is_some_and(|job| {
            job.checkpoints.is_some() && !self.allocation_of(job).is_some_and(|it| it.launched)
        });
        if let Some(job) = self.job_mut(id).filter(|_| is_waiting) {
            job.checkpoints.iter_mut().for_each(|history| history.hold_as_outdated(RESTORED));
            if let Some(allocation) = job.allocation() {
                self.engine.handle(Event::Fail { allocation, reason: RESTORED.into() });
            }
        }
    }

    /// Has the resumable jobs on a host saved, so that they go on elsewhere.
    pub(crate) fn move_jobs_off(&mut self, host: topcluster_engine::HostId) {
        for allocation in Vec::from_iter(self.engine.host(host).allocations()) {
            self.engine.handle(Event::Checkpoint(allocation, SaveCause::Drain));
        }
    }
}

impl History {
    fn hold_as_outdated(&mut self, reason: &str) {
        self.latest.is_outdated = true;
        self.held = Some(format!("it may have run on past its checkpoint, and then {reason}"));
    }
}
