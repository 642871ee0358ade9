//! Forgetting the templates that were replaced or removed, once no job on record has them.
//!
//! Finding that out takes a look at every job. So a template is first noted as retired, and is looked
//! for only when the jobs that had ended by then are forgotten. Whatever gives it a new use removes the note.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;
use topcluster_addl::Bundle;
use topcluster_control::{ArrayTerms, Pinned, Sweep};
use topcluster_engine::Time;
use topcluster_model::JobId;

use super::Archive;
use crate::store::{StoreError, Table, Transaction, job_key};

/// For an array that is rerun, whose terms go back to the core.
pub(super) fn keep_bundles_of(changes: &mut Transaction<'_>, array: JobId) {
    if let Ok(Some(terms)) = changes.get::<ArrayTerms>(Table::TERMS, job_key(array)) {
        terms.bundles().iter().for_each(|hash| changes.delete(Table::RETIRED_BUNDLES, hash));
    }
}

/// A damaged record names nothing.
fn sound<T>(record: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    record.map(Some).or_else(|error| error.is_of_a_record().then_some(None).ok_or(error))
}

impl Archive {
    pub(crate) fn forget_bundles(&self, sweep: &Sweep) -> Result<(), StoreError> {
        let due = self.note_retired(sweep)?;
        // The first to be due waits for others, so that a job is looked at only a few times in all.
        let overdue = sweep.before.earlier_by((sweep.now - sweep.before) / 4);
        if due.iter().all(|(_, since)| *since >= overdue) {
            return Ok(());
        }
        let named = self.bundles_of_jobs()?;
        self.store.write(|changes| {
            for (hash, _) in due {
                if changes.json(Table::RETIRED_BUNDLES, &hash)?.is_none() {
                    continue;
                }
                if named.contains(&hash) {
                    changes.put(Table::RETIRED_BUNDLES, &hash, &sweep.now)?;
                } else {
                    changes.delete(Table::RETIRED_BUNDLES, &hash);
                    changes.delete(Table::BUNDLES, &hash);
                }
            }
            Ok(())
        })
    }

    /// Returns those that have been retired for long enough, and since when.
    fn note_retired(&self, sweep: &Sweep) -> Result<Vec<(String, Time)>, StoreError> {
        let hashes =
            self.store.entries(Table::BUNDLES).map(|it| Ok(String::from_utf8_lossy(&it?.0).into()));
        let hashes: Vec<String> = hashes.collect::<Result<_, StoreError>>()?;
        self.store.write(|changes| {
            let mut due = Vec::new();
            for hash in hashes {
                let since = changes.get::<Time>(Table::RETIRED_BUNDLES, &hash)?;
                match (sweep.bundles.contains(&hash), since) {
                    (true, Some(_)) => changes.delete(Table::RETIRED_BUNDLES, &hash),
                    (false, None) => changes.put(Table::RETIRED_BUNDLES, &hash, &sweep.now)?,
                    (false, Some(since)) if since < sweep.before => due.push((hash, since)),
                    _ => {}
                }
            }
            Ok(due)
        })
    }

    fn bundles_of_jobs(&self) -> Result<BTreeSet<String>, StoreError> {
        #[derive(Deserialize)]
        struct Templated {
            templates: Option<Pinned>,
        }
        let mut named = BTreeSet::new();
        for submission in self.store.scan::<Templated>(Table::SUBMISSIONS, b"", b"") {
            named.extend(
                sound(submission)?.and_then(|it| it.templates).into_iter().flat_map(|it| it.0),
            );
        }
        for terms in self.store.scan::<ArrayTerms>(Table::TERMS, b"", b"") {
            named.extend(sound(terms)?.iter().flat_map(ArrayTerms::bundles).cloned());
        }
        Ok(named)
    }

    /// The digests that any stored template names. Absent if one cannot be read, and may name any.
    pub(crate) fn named_packages(&self) -> Result<Option<HashSet<String>>, StoreError> {
        let mut named = HashSet::new();
        for bundle in self.store.scan::<Bundle>(Table::BUNDLES, b"", b"") {
            let Some(bundle) = sound(bundle)? else { return Ok(None) };
            named.extend(bundle.checksums());
        }
        Ok(Some(named))
    }
}
