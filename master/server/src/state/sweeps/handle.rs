//! The id by which an array's members know it in the scheduler.
//!
//! Our own id must not be given to a script as the scheduler's: `scancel $SLURM_ARRAY_JOB_ID` would
//! end some other job. An array whose script uses that id gets a *handle*, a placeholder that stays
//! held and whose cancellation cancels the array. Any other goes by its first placeholder's id.

use std::sync::Arc;

use topcluster_engine::{Demand, Ending, Event, Job, Name, Needs, Purpose};
use topcluster_model::JobId;

use super::Sweeps;
use crate::state::{State, now};
use crate::store::{StoreError, Table};
use crate::submission::Submission;

impl Sweeps {
    /// A handle is the engine's job with its array's id.
    pub(in crate::state) fn is_handle(&self, id: JobId) -> bool {
        self.open.contains_key(&id)
    }
}

impl State {
    /// Returns false while members must wait for the id.
    pub(super) fn obtain_handle(&mut self, id: JobId) -> Result<bool, StoreError> {
        let sweep = self.sweeps.open.get(&id).map(|open| &open.record);
        let Some(sweep) = sweep.filter(|it| it.needs_handle && !it.withheld && it.stop.is_none())
        else {
            return Ok(true);
        };
        match self.engine.job(id).map(|handle| handle.attempt.hold_id.clone()) {
            Some(Some(found)) => {
                self.name_array(id, found)?;
                return Ok(true);
            }
            Some(None) => {}
            None => {
                let needs = Arc::new(Needs { stack: Vec::new(), ..(*sweep.demand.needs).clone() });
                let lane = format!("{} handle", sweep.demand.lane).into();
                let demand =
                    Demand { purpose: Purpose::Prepare, needs, lane, ..sweep.demand.clone() };
                self.engine.enqueue(now(), id, demand);
            }
        }
        self.sweeps.waiting.insert(id);
        Ok(false)
    }

    fn name_array(&mut self, id: JobId, scheduler_id: Name) -> Result<(), StoreError> {
        self.change_sweep(id, |sweep| {
            (sweep.needs_handle, sweep.scheduler_id) = (false, Some(scheduler_id))
        })
    }

    /// For an engine's job that is about to run a member.
    pub(in crate::state) fn array_id_for(
        &mut self,
        carrier: JobId,
    ) -> Result<Option<Name>, StoreError> {
        let Some(id) = self.sweeps.carried_for(carrier) else { return Ok(None) };
        let known = self.sweeps.open.get(&id).and_then(|open| open.record.scheduler_id.clone());
        let own = self.engine.job(carrier).and_then(|job| job.attempt.hold_id.clone());
        if let (None, Some(own)) = (&known, &own) {
            self.name_array(id, own.clone())?;
        }
        Ok(known.or(own))
    }

    /// Under the array's own name it would keep members that are `singleton` waiting.
    pub(in crate::state) fn describe_handle(&self, submission: &mut Submission) {
        submission.name += ".array";
        submission.hold.arguments.extend(self.held_and_silent().iter().map(ToString::to_string));
    }

    pub(in crate::state) fn handle_ended(&mut self, handle: &Job) -> Result<(), StoreError> {
        let id = handle.id;
        if let Some(scheduler_id) = &handle.attempt.hold_id {
            self.store.put(Table::SchedulerIds, &**scheduler_id, &id)?;
        }
        self.change_sweep(id, |sweep| sweep.needs_handle = false)?;
        self.sweeps.untended.insert(id);
        let is_running = self.sweeps.open.get(&id).is_some_and(|open| !open.is_over());
        if is_running && handle.attempt.ending == Some(Ending::Cancelled) {
            self.tell_sweep(id, &Event::Cancel(id))?;
        }
        Ok(())
    }
}
