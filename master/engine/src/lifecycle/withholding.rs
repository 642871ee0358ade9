//! Keeping jobs from starting: one at its owner's wish or after a restore, or all at an admin's.

use topcluster_model::{Exit, HoldEnd};

use crate::{Ending, Engine, HoldState, Job, Phase, RecordKey, Sighting};

impl Engine {
    pub(crate) fn withhold(&mut self, job: &mut Job) {
        if job.attempt.marks.bound.is_none() {
            job.withheld = true;
            if job.attempt.phase == Phase::Holding {
                self.end(job, Ending::Withdrawn);
            }
        }
    }

    pub(crate) fn release(&mut self, job: &mut Job) {
        if std::mem::take(&mut job.withheld) && job.attempt.phase == Phase::Waiting {
            job.in_doubt = false;
            self.backlog.add(job);
        }
    }

    /// Pending holds keep their place in the scheduler, and are withdrawn only if they start.
    pub(crate) fn pause(&mut self, paused: bool) {
        self.backlog.paused = paused;
        self.changed(RecordKey::Totals);
    }

    pub fn is_paused(&self) -> bool {
        self.backlog.paused
    }

    /// The scheduler may have started the hold before it learned that a host was closed.
    pub(super) fn may_start(&self, job: &Job) -> bool {
        let serves = |host| {
            let host = self.site.host(host);
            let placed = host.facts.as_ref().and_then(|facts| facts.place(&job.demand.needs));
            host.health.serves(placed.and_then(|(_, image)| image))
        };
        !self.backlog.paused && job.attempt.kept_shares().all(|share| serves(share.host))
    }

    /// What ran after the backup must not run again unasked. A placeholder may yet tell.
    pub(crate) fn doubt(&mut self, job: &mut Job) {
        job.in_doubt = true;
        job.withheld |= job.attempt.phase == Phase::Waiting;
    }

    /// A placeholder exits with its job's status, unless that job was to be tried again.
    pub(super) fn settle_doubt(&mut self, job: &mut Job, sighting: &Sighting) {
        let ending = match (&sighting.state, sighting.exit_code) {
            (HoldState::Pending { .. } | HoldState::Running, _) => return job.in_doubt = false,
            (HoldState::Ended(HoldEnd::Exited), Some(code)) if code != Ending::TRY_AGAIN => {
                Ending::Exited(Exit::Code(code))
            }
            (HoldState::Ended(HoldEnd::TimedOut), _) => Ending::Exited(Exit::TimedOut),
            (HoldState::Ended(HoldEnd::OutOfMemory | HoldEnd::OverLimit), _) => return,
            // We cancel holds too, and the job may have gone on in another.
            (HoldState::Ended(_), _) => Ending::Withdrawn,
        };
        if job.attempt.ending == Some(Ending::HoldLost) {
            job.attempt.ending = Some(ending.clone());
        }
        self.end(job, ending);
    }
}
