//! Giving out the records that have changed, and carrying on from stored ones.

use std::collections::{BTreeSet, HashMap};
use std::error::Error;
use std::sync::Arc;

use serde::Serialize;
use topcluster_engine::{self as engine, Engine, Event, Time};
use topcluster_model::JobId;
use tracing::error;

use crate::applications::StoredTemplates;
use crate::arrays::ArrayTerms;
use crate::{Changes, Config, Control, Job, JobState, Outcome, RecordKey};

/// The site went on after the backup, and gave out ids that must not be used again.
const IDS_SKIPPED_AFTER_RESTORE: u64 = 10_000_000;

/// What a driver has stored of an earlier run.
#[derive(Default)]
pub struct Stored {
    /// In any order.
    pub records: Vec<(RecordKey, Vec<u8>)>,
    /// Each `Archive::Bundle` as JSON, by its hash.
    pub bundles: HashMap<String, Vec<u8>>,
    /// The `Archive::Source` of each open array, or why the driver cannot read it.
    pub sources: HashMap<JobId, Result<Vec<u8>, Box<dyn Error + Send + Sync>>>,
    /// The records come from a backup, so the open jobs may have run since.
    pub is_backup: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the stored record {key:?} is damaged: {cause}")]
pub struct RestoreError {
    key: RecordKey,
    cause: serde_json::Error,
}

impl Control {
    /// Fails only for a record that all others depend on. Any other damage stays with its job.
    pub fn restore(config: Config, now: Time, mut stored: Stored) -> Result<Self, RestoreError> {
        let mut records = std::mem::take(&mut stored.records);
        records.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let own =
            records.split_off(records.partition_point(|it| matches!(it.0, RecordKey::Engine(_))));
        let mut engine_records = Vec::new();
        for (key, record) in records {
            tolerate(key, serde_json::from_slice(&record).map(|it| engine_records.push(it)))?;
        }
        let engine = Engine::restore(config.engine.clone(), now, engine_records);
        let mut control = Self { engine, ..Self::new(config, now) };
        let mut templates = StoredTemplates::new(std::mem::take(&mut stored.bundles));
        let mut terms = HashMap::new();
        for (key, record) in own {
            let put = control.put(&key, &record, &mut templates, &mut terms, &mut stored);
            tolerate(key, put)?;
        }
        control.changes = Some(BTreeSet::new());
        control.resume(stored.is_backup);
        control.settle();
        Ok(control)
    }

    fn put(
        &mut self,
        key: &RecordKey,
        record: &[u8],
        templates: &mut StoredTemplates,
        terms: &mut HashMap<JobId, ArrayTerms>,
        stored: &mut Stored,
    ) -> serde_json::Result<()> {
        use serde_json::from_slice as read;
        match key {
            RecordKey::Engine(_) => {}
            RecordKey::Totals => self.totals = read(record)?,
            RecordKey::Template(label) => {
                templates.offer(Arc::make_mut(&mut self.applications.offer), read(record)?);
                if !self.applications.offer.hashes.contains_key(label) {
                    self.applications.unreadable.push(read(record)?);
                }
            }
            RecordKey::Preferences => {
                Arc::make_mut(&mut self.applications.offer).catalog.preferences = read(record)?;
            }
            RecordKey::SiteImage(name) => {
                self.site_images.histories.insert(name.clone(), read(record)?);
            }
            RecordKey::Readings(host) => {
                drop(self.measurements.readings.insert(*host, read(record)?))
            }
            RecordKey::SizedRuns(owner) => {
                drop(self.sized_runs.insert(owner.clone(), read(record)?))
            }
            RecordKey::Service(_) => self.resume_service(read(record)?),
            RecordKey::ArrayTerms(id) => drop(terms.insert(*id, read(record)?)),
            RecordKey::Array(id) => {
                self.resume_array(
                    read(record)?,
                    terms.remove(id),
                    stored.sources.remove(id),
                    templates,
                );
            }
            RecordKey::CancelledMember(id) => {
                let array = self.array_with(*id).map(|array| array.record.id);
                array.and_then(|it| self.arrays.get_mut(&it)).map(|it| it.cancelled.insert(*id));
            }
            RecordKey::RerunMember(id) => {
                let member: Job = read(record)?;
                let array = member.array.and_then(|array| self.arrays.get_mut(&array));
                array.map(|array| array.reruns.insert(*id, member));
            }
            RecordKey::Job(_) => self.add_job(read(record)?),
            RecordKey::Leftovers(id) => {
                self.leftovers.insert(*id, read(record)?);
                self.ask_to_prune(*id);
            }
        }
        Ok(())
    }

    /// Repeats the requests and the questions that were open, and holds what a backup puts in doubt.
    fn resume(&mut self, is_backup: bool) {
        if is_backup {
            self.reserve_ids(IDS_SKIPPED_AFTER_RESTORE);
            self.engine.distrust_pool(IDS_SKIPPED_AFTER_RESTORE);
        }
        for id in Vec::from_iter(self.engine.allocations().map(|alloc| alloc.id)) {
            if is_backup {
                self.engine.handle(Event::Restored(id));
            }
            // The record of its job or array may have been damaged.
            if self.job_in(id).is_none() && !self.arrays.contains_key(&id.job) {
                self.engine.handle(Event::Cancel(id));
            }
        }
        for id in BTreeSet::from_iter(self.jobs.keys().chain(self.arrays.keys()).copied()) {
            if is_backup {
                self.doubt_checkpoint(id);
            }
            let job = self.job(id);
            match job.map(|job| (&job.state, self.allocation_of(job))) {
                Some((JobState::Allocated(_), Some(_))) => {
                    if is_backup {
                        self.doubt_member(id);
                    }
                    continue;
                }
                Some((JobState::Allocated(_), None)) => {
                    let reason = "the stored record of its allocation is damaged".into();
                    self.end_job(id, Outcome::Failed(reason), Default::default());
                }
                // A service replaces its nodes by itself.
                _ if is_backup && self.services.has_node(id) => self.cancel(id),
                // No placeholder can tell whether these have run, or which members of an array have.
                _ if is_backup && job.is_none_or(|job| job.array.is_none()) => {
                    self.change_blockers(id, |blockers| blockers.restored = true);
                }
                Some((JobState::Queued, _)) => self.request_allocation(id),
                _ => {}
            }
            self.await_dependencies(id);
        }
        self.resume_probes();
    }

    /// Call it once [`Control::poll_effect`] has run dry.
    pub fn take_changes(&mut self) -> serde_json::Result<Changes> {
        let own = self.changes.as_mut().map(std::mem::take).unwrap_or_default();
        let mut changes = Changes::default();
        for key in self.engine.take_changes().into_iter().map(RecordKey::Engine).chain(own) {
            match &key {
                RecordKey::Job(id) | RecordKey::Array(id) | RecordKey::RerunMember(id) => {
                    changes.jobs.push(*id)
                }
                RecordKey::Engine(engine::RecordKey::Allocation(id)) => {
                    let job = self.job_in(*id).into_iter();
                    changes.jobs.extend(job.flat_map(|job| job.array.into_iter().chain([job.id])));
                }
                _ => {}
            }
            let record = self.record(&key).transpose()?;
            changes.records.push((key, record));
        }
        Ok(changes)
    }

    fn record(&self, key: &RecordKey) -> Option<serde_json::Result<Vec<u8>>> {
        fn write(record: impl Serialize) -> serde_json::Result<Vec<u8>> {
            serde_json::to_vec(&record)
        }
        Some(match key {
            RecordKey::Engine(key) => write(self.engine.record(key)?),
            RecordKey::Totals => write(&self.totals),
            RecordKey::Template(label) => write(self.applications.offer.hashes.get(label)?),
            RecordKey::Preferences => write(&self.applications.offer.catalog.preferences),
            RecordKey::SiteImage(name) => write(self.site_images.histories.get(name)?),
            RecordKey::Readings(host) => write(self.measurements.readings.get(host)?),
            RecordKey::SizedRuns(owner) => write(self.sized_runs.get(owner)?),
            RecordKey::Service(key) => write(self.services.deployed.get(key)?),
            RecordKey::ArrayTerms(id) => write(self.arrays.get(id)?.terms()),
            RecordKey::Array(id) => write(&self.arrays.get(id)?.record),
            RecordKey::CancelledMember(id) => write(self.array_with(*id)?.cancelled.get(id)?),
            RecordKey::RerunMember(id) => write(self.array_with(*id)?.reruns.get(id)?),
            RecordKey::Job(id) => write(self.jobs.get(id)?),
            RecordKey::Leftovers(id) => write(self.leftovers.get(id)?),
        })
    }
}

fn tolerate(key: RecordKey, read: serde_json::Result<()>) -> Result<(), RestoreError> {
    use engine::RecordKey::{Host, Totals};
    let Err(cause) = read else { return Ok(()) };
    // Without one of these, ids would be given out twice.
    let is_essential = matches!(key, RecordKey::Totals | RecordKey::Engine(Totals | Host(_)));
    let damage = RestoreError { key, cause };
    if is_essential {
        return Err(damage);
    }
    error!("{damage}; carrying on without it");
    Ok(())
}
