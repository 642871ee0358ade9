//! What keeps a job out of the queue: other jobs, its owner's `hold`, and a restore.

use std::collections::{BTreeSet, HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use topcluster_engine::{Event, Name};
use topcluster_model::{Condition, Dependency, JobId};

use super::State;
use super::status::state;
use crate::dependencies::Waits;
use crate::store::{Store, StoreError, Table};
use crate::submission::job_key;
use crate::views::JobState;

pub(super) const HELD_AFTER_RESTORE: &str =
    "held until it is released: the site was restored from a backup, and it may have run since";

#[derive(Serialize, Deserialize)]
struct Gate {
    job: JobId,
    held: bool,
    #[serde(default)]
    restored: bool,
    after: Vec<Dependency>,
    /// One of these is enough.
    #[serde(default)]
    after_any: Vec<Dependency>,
    /// It waits for its owner's earlier jobs of the same name, one at a time.
    #[serde(default)]
    singleton: bool,
}

#[derive(Default)]
pub(super) struct Gates {
    closed: HashMap<JobId, Gate>,
    /// By the job that they wait for.
    dependents: HashMap<JobId, Vec<JobId>>,
    /// Starts and ends that dependents have yet to hear of. A queue, as a chain can be longer than
    /// a stack.
    news: VecDeque<(JobId, JobState)>,
    /// The open jobs of each owner who uses `singleton`.
    names: HashMap<Name, BTreeSet<(String, JobId)>>,
}

/// Nothing while the job's state leaves it open.
fn is_met(condition: Condition, state: JobState) -> Option<bool> {
    match condition {
        Condition::Started => Some(true),
        _ if !state.has_ended() => None,
        Condition::Ended => Some(true),
        Condition::Completed | Condition::Corresponds => Some(state == JobState::Completed),
        Condition::Failed => Some(state != JobState::Completed),
    }
}

impl Gate {
    fn awaited(&self) -> impl Iterator<Item = JobId> {
        self.after.iter().chain(&self.after_any).map(|dependency| dependency.job)
    }

    /// Returns false if it can never open.
    fn hear(&mut self, job: JobId, state: JobState) -> bool {
        let met = |it: &Dependency| is_met(it.condition, state).filter(|_| it.job == job);
        let is_spoilt = self.after.iter().any(|it| met(it) == Some(false))
            || !self.after_any.is_empty() && self.after_any.iter().all(|it| met(it) == Some(false));
        if is_spoilt {
            return false;
        }
        if self.after_any.iter().any(|it| met(it) == Some(true)) {
            self.after_any.clear();
        }
        self.after.retain(|it| met(it).is_none());
        self.after_any.retain(|it| met(it).is_none());
        true
    }
}

impl Gates {
    pub(super) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut gates = Self::default();
        for gate in store.all::<Gate>(Table::Gates)? {
            gate.awaited().for_each(|other| gates.register(gate.job, other));
            gates.closed.insert(gate.job, gate);
        }
        Ok(gates)
    }

    fn register(&mut self, job: JobId, awaited: JobId) {
        self.dependents.entry(awaited).or_default().push(job);
    }

    pub(super) fn is_awaited(&self, job: JobId) -> bool {
        self.dependents.contains_key(&job)
    }

    pub(super) fn is_closed(&self, job: JobId) -> bool {
        self.closed.contains_key(&job)
    }

    /// For a job that has started or ended.
    pub(super) fn announce(&mut self, job: JobId, state: JobState) {
        if self.is_awaited(job) {
            self.news.push_back((job, state));
        }
    }

    pub(super) fn describe(&self, job: JobId) -> Option<String> {
        let gate = self.closed.get(&job)?;
        Some(match (gate.held, &Vec::from_iter(gate.awaited())[..]) {
            _ if gate.restored => HELD_AFTER_RESTORE.into(),
            (true, _) | (_, []) => "held until it is released".into(),
            (_, [only]) => format!("waiting for job {only}"),
            (_, [first, rest @ ..]) => format!("waiting for job {first} and {} more", rest.len()),
        })
    }
}

impl State {
    /// For a job that was just accepted. The jobs that it depends on must exist.
    pub(crate) fn gate(&mut self, job: JobId, held: bool, waits: Waits) -> Result<(), StoreError> {
        let Waits { all: mut after, any: after_any, singleton, .. } = waits;
        self.take_correspondences(job, &mut after)?;
        if !held && !singleton && after.is_empty() && after_any.is_empty() {
            return Ok(());
        }
        for other in after.iter().chain(&after_any).map(|dependency| dependency.job) {
            self.gates.register(job, other);
            self.announce_progress(other)?;
        }
        self.change_gate(job, |gate| {
            *gate = Gate { held, after, after_any, singleton, ..*gate };
        })
    }

    /// An array has started when none of its members waits any more.
    fn announce_progress(&mut self, job: JobId) -> Result<(), StoreError> {
        let Some(now) = self.job(job)?.map(|job| state(&job)) else { return Ok(()) };
        let has_waiting_members = self.sweep_summary(job)?.is_some_and(|it| it.queued > 0);
        if now.has_ended() || now != JobState::Queued && !has_waiting_members {
            self.gates.announce(job, now);
        }
        Ok(())
    }

    /// The engine's job has been given a payload.
    pub(super) fn note_start(&mut self, id: JobId) -> Result<(), StoreError> {
        let job = self.running_member(id);
        self.gates.announce(job, JobState::Running);
        if let Some(array) = self.sweeps.carried_for(id).filter(|it| self.gates.is_awaited(*it))
            && self.sweep_summary(array)?.is_some_and(|it| it.queued == 0)
        {
            self.gates.announce(array, JobState::Running);
        }
        Ok(())
    }

    pub(crate) fn set_held(&mut self, job: JobId, held: bool) -> Result<(), StoreError> {
        self.change_gate(job, |gate| (gate.held, gate.restored) = (held, false))
    }

    pub(super) fn hold_after_restore(&mut self, job: JobId) -> Result<(), StoreError> {
        self.change_gate(job, |gate| gate.restored = true)
    }

    /// What its owner holds, or waits for others, stays.
    pub(crate) fn release_restored(&mut self) -> Result<(), StoreError> {
        let gated = self.gates.closed.values().filter(|gate| gate.restored).map(|gate| gate.job);
        let in_doubt = self.engine.jobs().filter(|job| job.in_doubt && job.withheld);
        let in_doubt = in_doubt.map(|job| self.sweeps.carried_for(job.id).unwrap_or(job.id));
        for job in BTreeSet::from_iter(gated.chain(in_doubt)) {
            self.change_gate(job, |gate| gate.restored = false)?;
        }
        Ok(())
    }

    fn change_gate(
        &mut self,
        job: JobId,
        change: impl FnOnce(&mut Gate),
    ) -> Result<(), StoreError> {
        let mut gate = self.gates.closed.remove(&job).unwrap_or(Gate {
            job,
            held: false,
            restored: false,
            after: Vec::new(),
            after_any: Vec::new(),
            singleton: false,
        });
        change(&mut gate);
        if gate.singleton
            && gate.after.is_empty()
            && let Some(earlier) = self.latest_namesake(job)?
        {
            gate.after.push(Dependency { job: earlier, condition: Condition::Ended });
            self.gates.register(job, earlier);
        }
        let gate = self.gates.closed.entry(job).or_insert(gate);
        if gate.held || gate.restored || gate.awaited().next().is_some() {
            self.store.put(Table::Gates, job_key(job), gate)?;
            return self.tell_job(job, Event::Withhold(job));
        }
        self.remove_gate(job);
        // A member whose turn has come still waits while its array is held.
        match self.sweeps.carried_for(job).is_some_and(|array| self.gates.is_closed(array)) {
            true => Ok(()),
            false => self.tell_job(job, Event::Release(job)),
        }
    }

    /// The scheduler knows nothing of those that wait in the master.
    fn latest_namesake(&mut self, id: JobId) -> Result<Option<JobId>, StoreError> {
        let Some(owner) = self.job(id)?.map(|job| job.demand.owner.clone()) else {
            return Ok(None);
        };
        if !self.gates.names.contains_key(&owner) {
            let own = self.open_jobs().filter(|job| job.demand.owner == owner);
            let names = own.map(|job| Ok((self.description(job.id)?.name, job.id)));
            let names = names.collect::<Result<_, StoreError>>()?;
            self.gates.names.insert(owner.clone(), names);
        }
        let own = (self.description(id)?.name, id);
        let before = self.gates.names.get(&owner).and_then(|names| names.range(..&own).next_back());
        Ok(before.filter(|(name, _)| *name == own.0).map(|(_, earlier)| *earlier))
    }

    /// For a job that has been filed or closed.
    pub(super) fn note_name(
        &mut self,
        owner: &str,
        id: JobId,
        is_open: bool,
    ) -> Result<(), StoreError> {
        let Some((owner, mut names)) = self.gates.names.remove_entry(owner) else { return Ok(()) };
        let entry = (self.description(id)?.name, id);
        match is_open {
            true => names.insert(entry),
            false => names.remove(&entry),
        };
        self.gates.names.extend((!names.is_empty()).then_some((owner, names)));
        Ok(())
    }

    pub(super) fn remove_gate(&mut self, job: JobId) {
        if self.gates.closed.remove(&job).is_some() {
            self.store.delete(Table::Gates, job_key(job));
        }
    }

    /// Tells the dependents of one job that has started or ended. Returns false if there is none.
    pub(super) fn spread_news(&mut self) -> Result<bool, StoreError> {
        let Some((other, state)) = self.gates.news.pop_front() else { return Ok(false) };
        for job in self.gates.dependents.remove(&other).unwrap_or_default() {
            let Some(gate) = self.gates.closed.get_mut(&job) else { continue };
            if !gate.hear(other, state) {
                let how =
                    if state == JobState::Completed { "did not fail" } else { "did not complete" };
                let reason = format!("job {other}, which it depends on, {how}");
                self.tell_job(job, Event::Abandon { job, reason })?;
                continue;
            }
            if gate.awaited().any(|awaited| awaited == other) {
                self.gates.register(job, other);
            }
            self.change_gate(job, |_| {})?;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_of_the_first_format_keeps_its_conditions() {
        let stored = r#"{"job": 3, "held": false,
            "after": [{"job": 1, "needs_success": true}, {"job": 2, "needs_success": false}]}"#;
        let gate: Gate = serde_json::from_str(stored).unwrap();
        let conditions = Vec::from_iter(gate.after.iter().map(|it| it.condition));
        assert_eq!(conditions, [Condition::Completed, Condition::Ended]);
    }
}
