//! Opening what has been gathered for a rerun.

use std::sync::Arc;

use topcluster_api::JobState as Status;
use topcluster_engine::Needs;
use topcluster_model::{FixedImage, JobId};

use super::gather::Rerun;
use super::history::{NoRerun, Obstacle};
use crate::arrays::{ArrayState, OpenArray};
use crate::error::refused;
use crate::{Archive, CommandError, Control, Job, Outcome, RecordKey};

impl Control {
    pub(crate) fn rerun(&mut self, mut rerun: Rerun) -> Result<(), CommandError> {
        self.check_arrays(&rerun)?;
        self.admit_again(&mut rerun)?;
        let Rerun { owner, resumed, jobs, arrays, .. } = rerun;
        let mut opened = Vec::new();
        for (id, ended) in arrays {
            opened.extend(ended.is_some().then_some(id));
            self.reopen_array(id, ended, resumed);
        }
        for (id, job) in jobs {
            self.archive(Archive::Reopened(id));
            match job.array {
                Some(array) => self.reopen_member(array, job),
                None => {
                    self.engine.count_demand(&job.demand);
                    self.add_job(Box::new(job.again(self.now)));
                    opened.push(id);
                }
            }
        }
        // Only now, or one would hear of another's earlier end.
        opened.into_iter().for_each(|id| self.await_dependencies(id));
        self.review_singletons(&owner.name);
        Ok(())
    }

    fn check_arrays(&self, rerun: &Rerun) -> Result<(), NoRerun> {
        for (&id, ended) in &rerun.arrays {
            let array = ended.as_ref().xor(self.arrays.get(&id)).ok_or(NoRerun::Outdated(id))?;
            if array.document.is_none() {
                return Err(NoRerun::Obstacle(id, Obstacle::Forgotten));
            }
            if stays_stopped(array, rerun.resumed)
                && let Some((&member, _)) = rerun.jobs.range(array.record.unmade()).next()
            {
                return Err(NoRerun::GivenUp { member, array: id });
            }
        }
        let is_open = |id: &&JobId| self.find(**id).is_some_and(|it| it.outcome().is_none());
        rerun.jobs.keys().find(is_open).map_or(Ok(()), |id| Err(NoRerun::Outdated(*id)))
    }

    /// The site, and the owner's groups, may have changed. Members are admitted as they are made.
    fn admit_again(&mut self, rerun: &mut Rerun) -> Result<(), CommandError> {
        let Rerun { owner, jobs, arrays, .. } = rerun;
        let jobs = jobs.values_mut().filter(|job| job.array.is_none());
        let arrays = arrays.values_mut().flatten().map(|array| &mut array.record.demand);
        // The owner's groups and the site's rules may have changed since.
        let review = |needs: &mut Needs| {
            needs.groups.retain(|group| owner.groups.contains(group));
            self.config.images.permits(needs.image.as_ref(), needs.root, &owner.groups, 0)
        };
        let mut more = 0;
        for demand in arrays {
            let needs = Arc::make_mut(&mut Arc::make_mut(demand).needs);
            review(needs)?;
            more += 1;
        }
        for Job { id, demand, .. } in jobs {
            let needs = Arc::make_mut(&mut Arc::make_mut(demand).needs);
            review(needs)?;
            // No host keeps the build of its image any more.
            if needs.baseline.is_some() {
                needs.baseline = self.engine.choose_baseline(needs, &[]).or(needs.baseline.take());
            }
            let admitted = self.engine.admit(demand);
            admitted.map_err(|cause| refused(0, format!("job {id} cannot be rerun: {cause}")))?;
            more += 1;
        }
        let open = self.owned.get(&owner.name).map_or(0, |owned| owned.len());
        match self.config.max_jobs_per_user {
            most if more > 0 && open + more > most => Err(NoRerun::OverLimit { more, most }.into()),
            _ => Ok(()),
        }
    }

    fn reopen_array(&mut self, id: JobId, ended: Option<OpenArray>, resumed: Option<JobId>) {
        let at = self.now;
        if let Some(mut array) = ended {
            let record = &mut array.record;
            (record.submitted, record.started) = (at, None);
            record.blockers.renew();
            // An image's file may have been mended since.
            record.images.retain(|image| FixedImage::named_by(&image.source).is_some());
            self.archive(Archive::Reopened(id));
            self.changed(RecordKey::ArrayTerms(id));
            array.cancelled.iter().for_each(|id| self.changed(RecordKey::CancelledMember(*id)));
            self.add_array(array);
        }
        let Some(array) = self.array_mut(id) else { return };
        // The handle of an array without work is being cancelled, which must not cancel the rerun.
        if !array.has_work() && array.record.scheduler_id.is_some() {
            array.record.handle = None;
        }
        array.record.invalid = 0;
        array.record.state = match stays_stopped(array, resumed) {
            true => ArrayState::Stopped { outcome: Outcome::Cancelled, at },
            false => ArrayState::Open,
        };
        if array.record.is_open() {
            array.record.cancelled_by = None;
        }
    }

    fn reopen_member(&mut self, array: JobId, member: Job) {
        let (id, now) = (member.id, self.now);
        let Some(OpenArray { record, cancelled, reruns, .. }) = self.array_mut(array) else {
            return;
        };
        let count = match member.end().map(|end| end.outcome.state()) {
            Some(Status::Cancelled) => &mut record.cancelled,
            _ => &mut record.failed,
        };
        *count = count.saturating_sub(1);
        if cancelled.remove(&id) {
            return self.changed(RecordKey::CancelledMember(id));
        }
        reruns.insert(id, member.again(now));
        self.changed(RecordKey::RerunMember(id));
    }
}

/// The members that were given up when their array was cancelled come back only if they are asked for.
fn stays_stopped(array: &OpenArray, resumed: Option<JobId>) -> bool {
    array.record.outcome() == Some(&Outcome::Cancelled)
        && array.has_unmade()
        && resumed != Some(array.record.id)
}
