//! Storing one group of the core's changes, with all that it has given up to the archive.

use std::collections::BTreeSet;

use topcluster_api::JobState;
use topcluster_control::{
    self as control, Array, Command, Entry, Job, Listed, Progress, RecordKey, Sample,
};
use topcluster_model::{JobId, Name};
use tracing::info;

use super::Archive;
use super::listing::{list, listed};
use super::receipts::keep_receipt;
use super::reruns::{drop_passwords, list_dependent, reopen};
use super::retention::schedule_expiry;
use super::scheduler_ids::list_scheduler_ids;
use super::shares::{charge, delete_charged};
use crate::backup::RESTORED;
use crate::room;
use crate::store::{StoreError, Table, Transaction, job_key};

#[derive(Default)]
pub(crate) struct Commit {
    pub(crate) records: Vec<(RecordKey, Option<Vec<u8>>)>,
    pub(crate) archive: Vec<control::Archive>,
    /// For the index: the open jobs that may have changed.
    pub(crate) open: Vec<Listed>,
    /// The jobs to look up once the rest is stored.
    pub(crate) recalls: Vec<JobId>,
}

/// What follows from a commit once it is durable.
#[derive(Default)]
struct Sequel {
    charged: BTreeSet<Name>,
    /// In the order in which they happened.
    listings: Vec<Listing>,
}

enum Listing {
    Ended(Listed),
    Reopened(Listed),
}

impl Commit {
    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.archive.is_empty() && self.recalls.is_empty()
    }
}

impl Archive {
    /// Returns what the core must be told: how the recalled jobs ended, and who is over their share.
    pub(crate) fn commit(
        &self,
        Commit { records, archive, open, recalls }: Commit,
    ) -> Result<Vec<Command>, StoreError> {
        let mut sequel = Sequel::default();
        self.store.write(|changes| {
            // The first commit after a restore holds the backup's jobs, and so may drop its mark.
            if self.store.has(Table::META, RESTORED)? {
                changes.delete(Table::META, RESTORED);
            }
            for (key, record) in records {
                changes.set(Table::STATE, serde_json::to_vec(&key)?, record);
            }
            archive.into_iter().try_for_each(|item| self.put(changes, item, &mut sequel))
        })?;
        // A list that is made meanwhile must not miss a job that is put back below.
        let reopens = sequel.listings.iter().any(|it| matches!(it, Listing::Reopened(_)));
        let put_back = BTreeSet::from_iter(open.iter().filter(|_| reopens).map(|job| job.id));
        for listing in sequel.listings {
            match listing {
                Listing::Ended(job) => self.index.put(&job),
                Listing::Reopened(job) => {
                    if !put_back.contains(&job.id) {
                        self.index.remove(&job);
                    }
                    self.cache.outdate();
                }
            }
        }
        open.iter().for_each(|job| self.index.put(job));
        let recalled = recalls.into_iter().map(|id| {
            let entry = self
                .entry(id)
                .or_else(|error| error.is_of_a_record().then_some(None).ok_or(error))?;
            let outcome = entry.as_ref().and_then(Entry::outcome);
            Ok(Command::Recalled(
                id,
                outcome.map_or(Progress::Failed, |it| Progress::ended_in(it.state())),
            ))
        });
        recalled.chain(sequel.charged.into_iter().map(|owner| self.share_checked(owner))).collect()
    }

    fn put(
        &self,
        changes: &mut Transaction<'_>,
        item: control::Archive,
        Sequel { charged, listings }: &mut Sequel,
    ) -> Result<(), StoreError> {
        match item {
            control::Archive::Accepted { id, owner, receipt } => {
                info!(job = %id, owner = &*owner, "accepted");
                receipt.map_or(Ok(()), |receipt| keep_receipt(changes, &owner, id, receipt))
            }
            control::Archive::Submission { id, owner, submission } => {
                self.put_submission(changes, id, &submission)?;
                charged.insert(owner.clone());
                charge(changes, &owner, Table::SUBMISSIONS, id)
            }
            control::Archive::Source { id, owner, source, may_have_passwords } => {
                self.put_source(changes, id, &source, may_have_passwords)?;
                charge(changes, &owner, Table::SOURCES, id)
            }
            control::Archive::Bundle { hash, bundle } => {
                changes.delete(Table::RETIRED_BUNDLES, &hash);
                changes.put(Table::BUNDLES, hash, &bundle)
            }
            control::Archive::Terms { id, owner, terms } => {
                changes.put(Table::TERMS, job_key(id), &terms)?;
                charge(changes, &owner, Table::TERMS, id)
            }
            control::Archive::Reopened(id) => {
                info!(job = %id, "is rerun");
                listings
                    .extend(reopen(changes, id)?.as_ref().and_then(listed).map(Listing::Reopened));
                Ok(())
            }
            control::Archive::EndedJob(job) => end_job(changes, &job, listings),
            control::Archive::EndedArray(array) => end_array(changes, &array, listings),
            control::Archive::Sample(sample) => self.put_sample(changes, sample),
        }
    }

    fn put_sample(&self, changes: &mut Transaction<'_>, sample: Sample) -> Result<(), StoreError> {
        if room::check(&self.config.state_dir).is_err() {
            return Ok(());
        }
        changes.put(Table::SAMPLES, sample.at.since_epoch().as_secs().to_be_bytes(), &sample)
    }
}

fn end_job(
    changes: &mut Transaction<'_>,
    job: &Job,
    listings: &mut Vec<Listing>,
) -> Result<(), StoreError> {
    let Some(end) = job.end() else { return Ok(()) };
    info!(job = %job.id, "ended: {}", end.outcome);
    list_scheduler_ids(changes, job)?;
    list_dependent(changes, job.id, job.failed_dependencies())?;
    match (drop_passwords(changes, job.id)?, job.array) {
        // The array's document has them too, and goes when the array ends.
        (true, Some(array)) => changes.put(Table::LOST_PASSWORDS, job_key(array), &true)?,
        (had_any, None) if end.outcome.state() != JobState::Completed => {
            changes.put(Table::LOST_PASSWORDS, job_key(job.id), &had_any)?;
        }
        _ => {}
    }
    let listed = job.listed_as(end.outcome.state());
    list(changes, &listed)?;
    listings.push(Listing::Ended(listed));
    schedule_expiry(changes, job.id, end.at)?;
    changes.put(Table::ENDED_JOBS, job_key(job.id), job)
}

fn end_array(
    changes: &mut Transaction<'_>,
    array: &Array,
    listings: &mut Vec<Listing>,
) -> Result<(), StoreError> {
    let Some((outcome, at)) = array.end() else { return Ok(()) };
    info!(job = %array.id, "ended: {outcome}");
    // An id that is not a member's is the handle's.
    if let Some(id) = array.scheduler_id.as_deref()
        && changes.get(Table::SCHEDULER_IDS, id)?.is_none_or(|job| !array.members().contains(&job))
    {
        changes.put(Table::SCHEDULER_IDS, id, &array.id)?;
    }
    list_dependent(changes, array.id, array.failed_dependencies())?;
    let had_passwords = drop_passwords(changes, array.id)?;
    let has_completed = outcome.state() == JobState::Completed;
    if !has_completed {
        changes.put(Table::LOST_PASSWORDS, job_key(array.id), &had_passwords)?;
    }
    if has_completed || had_passwords {
        delete_charged(changes, &array.demand.owner, Table::SOURCES, array.id)?;
    }
    let listed = array.listed_as(outcome.state());
    list(changes, &listed)?;
    listings.push(Listing::Ended(listed));
    schedule_expiry(changes, array.id, at)?;
    changes.put(Table::ENDED_ARRAYS, job_key(array.id), array)
}
