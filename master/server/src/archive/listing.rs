//! What the index needs of the jobs that have ended, stored so that a start reads none of the jobs.

use serde::de::DeserializeOwned;
use serde_json::Value;
use topcluster_control::{Entry, Listed};
use topcluster_model::JobId;
use tracing::error;

use super::Archive;
use crate::store::{Store, StoreError, Table, Transaction};

/// A start reads fewer records the more jobs each has, and a job's end writes all of its record.
const JOBS_PER_RECORD: u64 = 16;
const JOBS_PER_COMMIT: usize = 10_000;
/// In [`Table::META`], with the listing's version. Without that, the next start makes it anew.
const IS_WHOLE: &str = "listed";
/// The first had no applications.
const VERSION: u32 = 2;

fn key(id: JobId) -> [u8; 8] {
    (id.number() / JOBS_PER_RECORD).to_be_bytes()
}

/// Gives nothing for what is open.
pub(super) fn listed(entry: &Entry) -> Option<Listed> {
    let state = entry.outcome()?.state();
    Some(match entry {
        Entry::Job(job) => job.listed_as(state),
        Entry::Array(array) => array.listed_as(state),
    })
}

/// The job must not be listed.
pub(super) fn list(changes: &mut Transaction<'_>, job: &Listed) -> Result<(), StoreError> {
    // The list is added to as text, since reading it would take longer than the rest of a job's end.
    let earlier = changes.json(Table::LISTING, key(job.id))?;
    let mut json = match earlier.as_ref().and_then(|json| json.strip_suffix(b"]")) {
        Some(open) => [open, b","].concat(),
        None => b"[".into(),
    };
    serde_json::to_writer(&mut json, job)?;
    json.push(b']');
    changes.set(Table::LISTING, key(job.id), Some(json));
    Ok(())
}

pub(super) fn unlist(changes: &mut Transaction<'_>, id: JobId) -> Result<(), StoreError> {
    let mut jobs: Vec<Listed> = match changes.get(Table::LISTING, key(id)) {
        // The next start mends it.
        Err(error) if error.is_of_a_record() => return Ok(()),
        jobs => jobs?.unwrap_or_default(),
    };
    jobs.retain(|job| job.id != id);
    let json = (!jobs.is_empty()).then(|| serde_json::to_vec(&jobs));
    changes.set(Table::LISTING, key(id), json.transpose()?);
    Ok(())
}

/// Makes the listing anew from the jobs themselves.
fn relist(store: &Store) -> Result<(), StoreError> {
    store.write(|changes| {
        changes.delete(Table::META, IS_WHOLE);
        Ok(())
    })?;
    store.clear(Table::LISTING)?;
    list_table(store, Table::ENDED_JOBS, Entry::Job)?;
    list_table(store, Table::ENDED_ARRAYS, Entry::Array)?;
    store.write(|changes| changes.put(Table::META, IS_WHOLE, &VERSION))
}

fn list_table<T: DeserializeOwned>(
    store: &Store,
    table: Table,
    entry: fn(T) -> Entry,
) -> Result<(), StoreError> {
    let mut records = store.scan(table, b"", b"").peekable();
    while records.peek().is_some() {
        store.write(|changes| {
            records.by_ref().take(JOBS_PER_COMMIT).try_for_each(|record| match record {
                Ok(record) => listed(&entry(record)).map_or(Ok(()), |job| list(changes, &job)),
                Err(cause) if cause.is_of_a_record() => {
                    error!("a job that has ended is left out of lists: {cause}");
                    Ok(())
                }
                Err(cause) => Err(cause),
            })
        })?;
    }
    Ok(())
}

impl Archive {
    /// Fills the index at a start.
    pub(crate) fn index_ended(&self) -> Result<(), StoreError> {
        let read = || {
            self.store.scan(Table::LISTING, b"", b"").try_for_each(|jobs| {
                jobs.map(|jobs: Vec<Listed>| jobs.iter().for_each(|job| self.index.put(job)))
            })
        };
        if self.store.get::<Value>(Table::META, IS_WHOLE)? == Some(VERSION.into()) {
            match read() {
                Err(cause) if cause.is_of_a_record() => error!("the list of ended jobs: {cause}"),
                result => return result,
            }
        }
        relist(&self.store)?;
        read()
    }
}
