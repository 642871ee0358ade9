//! A sweep and its members as ordinary jobs, which is how the rest of the master sees them.

use std::borrow::Cow;

use topcluster_engine::{Ending, Job, Marks, Phase, Time};
use topcluster_model::{Exit, JobId};

use super::Sweep;
use crate::state::{State, now};
use crate::store::{StoreError, Table};
use crate::submission::job_key;
use crate::views::SweepSummary;

pub(super) fn end(job: &mut Job, ending: Ending, time: Time) {
    let attempt = &mut job.attempt;
    (attempt.phase, attempt.since, attempt.ending) = (Phase::Ended, time, Some(ending));
    attempt.marks.stopped = Some(time);
}

fn running_since(time: Option<Time>) -> Marks {
    Marks { bound: time, obtained: time, deployed: time, started: time, stopped: None }
}

impl Sweep {
    pub(super) fn member(&self, index: u64) -> JobId {
        JobId(self.id.0 + 1 + index)
    }

    pub(super) fn unmade(&self, id: JobId) -> Job {
        let mut job = Job::new(id, self.demand.clone(), self.submitted);
        job.withheld = self.withheld;
        if let Some(time) = self.ended.or(self.stop.as_ref().map(|_| now())) {
            end(&mut job, Ending::Cancelled, time);
        }
        job
    }

    pub(super) fn as_job(&self) -> Job {
        let mut job = self.unmade(self.id);
        job.attempt.marks = running_since(self.started);
        let ending = match (&self.stop, self.failed) {
            (Some(stop), _) => stop.clone(),
            _ if self.completed == self.count => Ending::Exited(Exit::Code(0)),
            (None, 0) => Ending::Cancelled,
            (None, _) => Ending::Exited(Exit::Code(1)),
        };
        match (self.ended, self.started) {
            (Some(time), _) => end(&mut job, ending, time),
            (None, Some(time)) => (job.attempt.phase, job.attempt.since) = (Phase::Running, time),
            (None, None) => {}
        }
        job
    }

    pub(super) fn count_end(&mut self, member: &Job) {
        self.started = self.started.or(member.attempt.marks.started);
        match member.attempt.ending {
            Some(Ending::Exited(Exit::Code(0))) => self.completed += 1,
            Some(Ending::Cancelled) => self.cancelled += 1,
            _ => self.failed += 1,
        }
    }
}

impl State {
    /// The id by which users know what the engine's job runs now.
    pub(crate) fn running_member(&self, id: JobId) -> JobId {
        self.sweeps.seats.get(&id).and_then(|seat| seat.member).unwrap_or(id)
    }

    /// The engine's job that runs what users know by this id, if one does.
    pub(crate) fn engine_job(&self, id: JobId) -> Option<&Job> {
        match self.sweeps.carriers.get(&id) {
            Some(carrier) => self.engine.job(*carrier),
            None => self.engine.job(id).filter(|_| self.is_users_job(id)),
        }
    }

    /// Whether users know the engine's job of this id as it is.
    pub(in crate::state) fn is_users_job(&self, id: JobId) -> bool {
        !self.sweeps.is_carrier(id) && !self.sweeps.is_handle(id)
    }

    /// Nothing unless the job is a carrier with a member.
    pub(crate) fn carried_by(&self, carrier: &Job) -> Option<Job> {
        let seat = self.sweeps.seats.get(&carrier.id)?;
        let submitted = self.sweeps.open.get(&seat.sweep)?.record.submitted;
        let mut member = Job { id: seat.member?, submitted, ..carrier.clone() };
        let attempt = &mut member.attempt;
        attempt.id.job = member.id;
        if let Some((_, since)) = seat.previous
            && attempt.marks.started.is_some_and(|started| started <= since)
        {
            attempt.marks = Marks { stopped: attempt.marks.stopped, ..running_since(Some(since)) };
            attempt.nodes.iter_mut().for_each(|node| node.installed.clear());
        }
        Some(member)
    }

    /// The sweep that has this id, or a member with it.
    fn sweep_at(&self, id: JobId) -> Result<Option<Cow<'_, Sweep>>, StoreError> {
        let spans = |sweep: &Sweep| id.0 - sweep.id.0 <= sweep.count;
        let open = self.sweeps.open.range(..=id).next_back().map(|(_, open)| &open.record);
        if let Some(sweep) = open.filter(|sweep| spans(sweep)) {
            return Ok(Some(Cow::Borrowed(sweep)));
        }
        let bound = job_key(JobId(id.0.saturating_add(1)));
        let stored = self.store.scan_back(Table::Sweeps, b"", &bound).next().transpose()?;
        Ok(stored.filter(spans).map(Cow::Owned))
    }

    pub(crate) fn sweep_of(&self, member: JobId) -> Result<Option<JobId>, StoreError> {
        Ok(self.sweep_at(member)?.map(|sweep| sweep.id).filter(|sweep| *sweep != member))
    }

    /// An open sweep itself, or a member that was never made.
    pub(crate) fn job_from_sweep(&self, id: JobId) -> Result<Option<Job>, StoreError> {
        Ok(self.sweep_at(id)?.and_then(|sweep| match id == sweep.id {
            true => Some(sweep.as_job()),
            false => (id >= sweep.member(sweep.made)).then(|| sweep.unmade(id)),
        }))
    }

    pub(crate) fn open_sweeps(&self) -> impl Iterator<Item = Job> {
        self.sweeps.open.values().map(|open| open.record.as_job())
    }

    pub(crate) fn sweep_summary(&self, id: JobId) -> Result<Option<SweepSummary>, StoreError> {
        let sweep = match self.sweeps.open.get(&id) {
            Some(open) => Some(Cow::Borrowed(&open.record)),
            None => self.store.get(Table::Sweeps, job_key(id))?.map(Cow::Owned),
        };
        let carriers = self.sweeps.open.get(&id).into_iter().flat_map(|open| &open.carriers);
        let carriers = carriers.filter_map(|carrier| self.engine.job(*carrier));
        let carried = carriers
            .clone()
            .filter(|job| self.sweeps.seats.get(&job.id).is_some_and(|it| it.member.is_some()))
            .count() as u64;
        let running = carriers.filter(|job| job.attempt.marks.bound.is_some()).count() as u64;
        Ok(sweep.map(|sweep| {
            let Sweep { count, made, completed, failed, mut cancelled, .. } = *sweep;
            if sweep.stop.is_some() {
                cancelled = count.saturating_sub(completed + failed + carried);
            }
            let queued = count.saturating_sub(running + completed + failed + cancelled);
            let first = sweep.member(0);
            SweepSummary {
                members: count,
                first,
                made,
                queued,
                running,
                completed,
                failed,
                cancelled,
            }
        }))
    }

    pub(crate) fn cancel_unmade_member(&mut self, id: JobId) -> Result<(), StoreError> {
        let (Some(sweep), Some(job)) = (self.sweep_of(id)?, self.job(id)?) else { return Ok(()) };
        if job.attempt.phase == Phase::Ended {
            return Ok(());
        }
        let mut job = job.into_owned();
        end(&mut job, Ending::Cancelled, now());
        self.member_ended(sweep, &job)
    }
}
