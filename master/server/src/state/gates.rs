//! What keeps a job out of the queue: other jobs that have yet to end, and its owner's `hold`.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use topcluster_engine::Event;
use topcluster_model::{Dependency, JobId};

use super::State;
use super::status::state;
use crate::store::{Store, StoreError, Table};
use crate::submission::job_key;
use crate::views::JobState;

#[derive(Serialize, Deserialize)]
struct Gate {
    job: JobId,
    held: bool,
    /// It is held because a backup was restored.
    #[serde(default)]
    restored: bool,
    after: Vec<Dependency>,
}

pub(super) const HELD_AFTER_RESTORE: &str =
    "held until it is released: the site was restored from a backup, and it may have run since";

#[derive(Default)]
pub(super) struct Gates {
    closed: HashMap<JobId, Gate>,
    /// By the job that they wait for.
    dependents: HashMap<JobId, Vec<JobId>>,
    /// Ends that dependents have yet to hear of. A queue, as a chain can be longer than a stack.
    news: VecDeque<(JobId, JobState)>,
}

impl Gates {
    pub(super) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut gates = Self::default();
        for gate in store.all::<Gate>(Table::Gates)? {
            gates.register(gate.job, &gate.after);
            gates.closed.insert(gate.job, gate);
        }
        Ok(gates)
    }

    fn register(&mut self, job: JobId, after: &[Dependency]) {
        for dependency in after {
            self.dependents.entry(dependency.job).or_default().push(job);
        }
    }

    pub(super) fn announce(&mut self, job: JobId, end: JobState) {
        if self.dependents.contains_key(&job) {
            self.news.push_back((job, end));
        }
    }

    pub(super) fn describe(&self, job: JobId) -> Option<String> {
        let gate = self.closed.get(&job)?;
        Some(match (gate.held, &gate.after[..]) {
            _ if gate.restored => HELD_AFTER_RESTORE.into(),
            (true, _) | (_, []) => "held until it is released".into(),
            (_, [only]) => format!("waiting for job {}", only.job),
            (_, [first, rest @ ..]) => {
                format!("waiting for job {} and {} more", first.job, rest.len())
            }
        })
    }
}

impl State {
    /// For a job that was just accepted. The jobs that it depends on must exist.
    pub(crate) fn gate(
        &mut self,
        job: JobId,
        held: bool,
        after: Vec<Dependency>,
    ) -> Result<(), StoreError> {
        if !held && after.is_empty() {
            return Ok(());
        }
        self.gates.register(job, &after);
        for dependency in &after {
            let now = self.job(dependency.job)?.map(|other| state(&other));
            if let Some(end) = now.filter(|now| now.has_ended()) {
                self.gates.announce(dependency.job, end);
            }
        }
        self.change_gate(job, |gate| (gate.held, gate.after) = (held, after))
    }

    pub(crate) fn set_held(&mut self, job: JobId, held: bool) -> Result<(), StoreError> {
        self.change_gate(job, |gate| (gate.held, gate.restored) = (held, false))
    }

    pub(super) fn hold_after_restore(&mut self, job: JobId) -> Result<(), StoreError> {
        self.change_gate(job, |gate| (gate.held, gate.restored) = (true, true))
    }

    fn change_gate(
        &mut self,
        job: JobId,
        change: impl FnOnce(&mut Gate),
    ) -> Result<(), StoreError> {
        let open = || Gate { job, held: false, restored: false, after: Vec::new() };
        let gate = self.gates.closed.entry(job).or_insert_with(open);
        change(gate);
        if gate.held || !gate.after.is_empty() {
            self.store.put(Table::Gates, job_key(job), gate)?;
            self.tell_job(job, Event::Withhold(job))
        } else {
            self.remove_gate(job);
            self.tell_job(job, Event::Release(job))
        }
    }

    pub(super) fn remove_gate(&mut self, job: JobId) {
        if self.gates.closed.remove(&job).is_some() {
            self.store.delete(Table::Gates, job_key(job));
        }
    }

    /// Tells the dependents of one job that has ended. Returns false if there is none.
    pub(super) fn spread_news(&mut self) -> Result<bool, StoreError> {
        let Some((ended, end)) = self.gates.news.pop_front() else { return Ok(false) };
        for job in self.gates.dependents.remove(&ended).unwrap_or_default() {
            let Some(gate) = self.gates.closed.get(&job) else { continue };
            let needs_success =
                gate.after.contains(&Dependency { job: ended, needs_success: true });
            if needs_success && end != JobState::Completed {
                let reason = format!("job {ended}, which it depends on, did not complete");
                self.tell_job(job, Event::Abandon { job, reason })?;
            } else {
                self.change_gate(job, |gate| gate.after.retain(|other| other.job != ended))?;
            }
        }
        Ok(true)
    }
}
