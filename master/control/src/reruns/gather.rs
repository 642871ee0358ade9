//! Finding in the archive all that a rerun opens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use topcluster_api::JobState as Status;
use topcluster_model::JobId;

use super::history::{ArrayParts, History, NoRerun, Obstacle};
use crate::applications::StoredTemplates;
use crate::arrays::{ArrayTerms, OpenArray};
use crate::{Array, Entry, Job, Outcome, Submitter};

/// One commit opens them all. Another rerun takes the next ones.
const MAX_MEMBERS: usize = 10_000;

pub struct Rerun {
    pub(super) owner: Submitter,
    /// The array whose cancelled members are wanted too.
    pub(super) resumed: Option<JobId>,
    /// With members, and as they ended.
    pub(super) jobs: BTreeMap<JobId, Job>,
    /// An array that is still open has no value here.
    pub(super) arrays: BTreeMap<JobId, Option<OpenArray>>,
    /// The jobs and arrays that are opened because they depend on what is rerun.
    pub dependents: BTreeSet<JobId>,
    /// Why others that depend on it are not.
    pub left_out: BTreeMap<JobId, Obstacle>,
}

struct Gathering<'a, H> {
    history: &'a H,
    rerun: Rerun,
    /// What has been taken, and whose dependents have yet to be looked for.
    unfollowed: Vec<Range<JobId>>,
}

fn only(id: JobId) -> Range<JobId> {
    id..JobId(id.0 + 1)
}

impl Rerun {
    /// `entry` is one of the owner's, and not adopted. An array stands for its failed members, and
    /// `with_cancelled` for the cancelled ones too.
    pub fn gather<H: History>(
        history: &H,
        owner: Submitter,
        entry: &Entry,
        with_cancelled: bool,
    ) -> Result<Self, H::Error> {
        let (jobs, arrays, dependents, left_out) = Default::default();
        let rerun = Self { owner, resumed: None, jobs, arrays, dependents, left_out };
        let mut gathering = Gathering { history, rerun, unfollowed: Vec::new() };
        match entry {
            Entry::Job(job) => gathering.begin_with_job(job)?,
            Entry::Array(array) => gathering.begin_with_array(array, with_cancelled)?,
        }
        while let Some(ids) = gathering.unfollowed.pop() {
            for id in history.dependents(ids)? {
                gathering.follow(id)?;
            }
        }
        Ok(gathering.rerun)
    }
}

impl<H: History> Gathering<'_, H> {
    fn begin_with_job(&mut self, job: &Job) -> Result<(), H::Error> {
        let id = job.id;
        if job.end().ok_or(NoRerun::IsOpen(id))?.outcome.state() == Status::Completed {
            return Err(NoRerun::Completed(id).into());
        }
        if let Some(array) = job.array
            && self.history.jobs(only(id)).next().transpose()?.is_none()
        {
            return Err(NoRerun::GivenUp { member: id, array }.into());
        }
        Ok(self.take_job(job.clone())?.map_err(|obstacle| NoRerun::Obstacle(id, obstacle))?)
    }

    fn begin_with_array(&mut self, array: &Array, with_cancelled: bool) -> Result<(), H::Error> {
        let (id, refusal) = (array.id, |obstacle| NoRerun::Obstacle(array.id, obstacle));
        if array.completed == array.count {
            return Err(NoRerun::Completed(id).into());
        }
        let has_given_up = array.made < array.count
            && match array.outcome() {
                Some(Outcome::Failed(_)) => true,
                Some(Outcome::Cancelled) => with_cancelled,
                _ => false,
            };
        if array.failed == 0 && !has_given_up && !(with_cancelled && array.cancelled > 0) {
            let none = if with_cancelled { NoRerun::NoneCancelled } else { NoRerun::NoneFailed };
            return Err(none(id).into());
        }
        self.take_array(id)?.map_err(refusal)?;
        self.rerun.resumed = with_cancelled.then_some(id);
        self.unfollowed.extend(has_given_up.then(|| array.unmade()));
        let mut failed = 0;
        for member in self.history.jobs(array.members()) {
            let member = member?;
            match member.end().map(|end| end.outcome.state()) {
                Some(Status::Failed) => failed += 1,
                Some(Status::Cancelled) if with_cancelled => {}
                _ => continue,
            }
            self.take_job(member)?.map_err(refusal)?;
            if self.rerun.jobs.len() == MAX_MEMBERS {
                return Ok(());
            }
        }
        // Members are forgotten by their own ends, and so before their array.
        if failed < array.failed {
            return Err(refusal(Obstacle::Forgotten).into());
        }
        Ok(())
    }

    fn follow(&mut self, id: JobId) -> Result<(), H::Error> {
        if self.rerun.jobs.contains_key(&id) || self.rerun.arrays.contains_key(&id) {
            return Ok(());
        }
        // An admin's job may depend on another user's, who must not start it.
        let entry = self.history.entry(id)?.filter(|it| it.demand().owner == self.rerun.owner.name);
        let Some(entry) = entry else { return Ok(()) };
        let whole = entry.member_of().unwrap_or(id);
        if self.rerun.left_out.contains_key(&whole) {
            return Ok(());
        }
        let taken = match entry {
            Entry::Job(_) if whole != id && self.was_cancelled(whole)? => return Ok(()),
            Entry::Job(job) => self.take_job(job)?,
            Entry::Array(array) => {
                self.take_array(id)?.inspect(|()| self.unfollowed.push(array.unmade()))
            }
        };
        match taken {
            Ok(()) => drop(self.rerun.dependents.insert(whole)),
            Err(obstacle) => drop(self.rerun.left_out.insert(whole, obstacle)),
        }
        Ok(())
    }

    fn was_cancelled(&self, array: JobId) -> Result<bool, H::Error> {
        Ok(self.history.entry(array)?.is_some_and(|it| it.outcome() == Some(&Outcome::Cancelled)))
    }

    fn take_job(&mut self, job: Job) -> Result<Result<(), Obstacle>, H::Error> {
        let kept = match job.array {
            Some(array) => self.take_array(array)?,
            None => self.history.keep_job(job.id)?,
        };
        Ok(kept.map(|()| {
            self.unfollowed.push(only(job.id));
            self.rerun.jobs.insert(job.id, job);
        }))
    }

    fn take_array(&mut self, id: JobId) -> Result<Result<(), Obstacle>, H::Error> {
        if self.rerun.arrays.contains_key(&id) {
            return Ok(Ok(()));
        }
        let ended = match self.history.entry(id)? {
            Some(Entry::Array(record)) => match self.history.keep_array(id)? {
                Ok(parts) => Some(self.put_together(record, parts)?),
                Err(obstacle) => return Ok(Err(obstacle)),
            },
            _ => None,
        };
        self.rerun.arrays.insert(id, ended);
        self.unfollowed.push(only(id));
        Ok(Ok(()))
    }

    fn put_together(&self, record: Array, parts: ArrayParts) -> Result<OpenArray, H::Error> {
        let ArrayParts { document, terms: ArrayTerms { offer, counterparts } } = parts;
        let mut bundles = HashMap::new();
        for hash in &offer.hashes {
            bundles.extend(self.history.bundle(hash)?.map(|bundle| (hash.clone(), bundle)));
        }
        let offer = StoredTemplates::new(bundles).restore(offer);
        let cancelled = self.history.jobs(record.unmade()).map(|job| job.map(|job| job.id));
        let cancelled = cancelled.collect::<Result<_, _>>()?;
        Ok(OpenArray { cancelled, ..OpenArray::new(record, Some(document), offer, counterparts) })
    }
}
