//! Staging passwords, and the queries of URLs, which may be signed. They are stored sealed and apart
//! from their job's submission, and only until the job ends.

use serde::{Deserialize, Serialize};
use topcluster_control::Submission;
use topcluster_model::JobId;
use topcluster_model::staging::{Remote, Source, Target, Transfer};
use tracing::warn;

use super::Archive;
use crate::seal::{SealError, Sealed};
use crate::store::{StoreError, Table, Transaction, job_key};

/// In [`Table::META`], once no record is left from a release that stored passwords in the clear.
const ALL_SEALED: &str = "passwords-sealed";
const RECORDS_PER_COMMIT: usize = 1000;

/// An array's document.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredSource {
    Sealed(Sealed),
    Clear(Vec<u8>),
}

fn remotes(staging: &mut [Transfer]) -> impl Iterator<Item = &mut Remote> {
    staging.iter_mut().flat_map(|Transfer { source, target, .. }| {
        let source = if let Some(Source::Remote(remote)) = source { Some(remote) } else { None };
        let target = if let Some(Target::Remote(remote)) = target { Some(remote) } else { None };
        source.into_iter().chain(target)
    })
}

/// Leaves what messages show. Returns all remotes as they were, if any had more than that.
fn take_passwords(staging: &mut [Transfer]) -> Option<Vec<Remote>> {
    let (mut whole, mut has_any) = (Vec::new(), false);
    for remote in remotes(staging) {
        whole.push(remote.clone());
        if let Remote::Http { .. } = remote {
            let shown = Remote::Http { url: remote.to_string(), login: None };
            has_any |= *remote != shown;
            *remote = shown;
        }
    }
    has_any.then_some(whole)
}

impl Archive {
    /// Fails if these transfers have passwords, and there is no key to seal them with.
    pub(crate) fn check_key(&self, staging: &[Transfer]) -> Result<(), SealError> {
        take_passwords(&mut staging.to_vec()).map_or(Ok(()), |_| self.seal.prepare())
    }

    /// Passwords that cannot be sealed are not stored, and their job fails when it needs them.
    pub(super) fn put_submission(
        &self,
        changes: &mut Transaction<'_>,
        id: JobId,
        submission: &Submission,
    ) -> Result<(), StoreError> {
        if submission.payload.setup.staging.is_empty() {
            return changes.put(Table::SUBMISSIONS, job_key(id), submission);
        }
        let mut submission = submission.clone();
        if let Some(whole) = take_passwords(&mut submission.payload.setup.staging) {
            let sealed = self.seal.close(serde_json::to_vec(&whole)?).unwrap_or_default();
            changes.put(Table::PASSWORDS, job_key(id), &sealed)?;
        }
        changes.put(Table::SUBMISSIONS, job_key(id), &submission)
    }

    pub(crate) fn put_passwords_back(
        &self,
        id: JobId,
        staging: &mut [Transfer],
    ) -> Result<(), StoreError> {
        if let Some(sealed) = self.store.get(Table::PASSWORDS, job_key(id))? {
            let whole: Vec<Remote> = serde_json::from_slice(&self.seal.open(&sealed)?)?;
            remotes(staging).zip(whole).for_each(|(remote, whole)| *remote = whole);
        }
        Ok(())
    }

    pub(super) fn put_source(
        &self,
        changes: &mut Transaction<'_>,
        id: JobId,
        source: &[u8],
        may_have_passwords: bool,
    ) -> Result<(), StoreError> {
        let sealed = may_have_passwords.then(|| self.seal.close(source.into()).ok()).flatten();
        let stored =
            sealed.map_or_else(|| StoredSource::Clear(source.into()), StoredSource::Sealed);
        changes.put(Table::SOURCES, job_key(id), &stored)
    }

    pub(super) fn source(&self, id: JobId) -> Result<Vec<u8>, StoreError> {
        match self.store.get(Table::SOURCES, job_key(id))? {
            Some(StoredSource::Sealed(sealed)) => Ok(self.seal.open(&sealed)?),
            Some(StoredSource::Clear(source)) => Ok(source),
            None => Err(StoreError::Missing(format!("the document of array {id}"))),
        }
    }

    /// Reads every submission, once in the life of a store that has a key.
    pub(crate) fn seal_old_passwords(&self) -> Result<(), StoreError> {
        if self.store.get(Table::META, ALL_SEALED)? == Some(true) {
            return Ok(());
        }
        let (mut ids, mut is_done) =
            (self.store.job_ids(Table::SUBMISSIONS, 0..u64::MAX).peekable(), true);
        while ids.peek().is_some() {
            self.store.write(|changes| {
                for id in ids.by_ref().take(RECORDS_PER_COMMIT) {
                    match self.seal_passwords_of(changes, id?) {
                        Err(StoreError::Seal(error)) => {
                            warn!("a job's passwords stay in the clear: {error}");
                            is_done = false;
                        }
                        Err(error) if !error.is_of_a_record() => return Err(error),
                        _ => {}
                    }
                }
                Ok(())
            })?;
        }
        self.store.write(|changes| changes.put(Table::META, ALL_SEALED, &is_done))
    }

    fn seal_passwords_of(
        &self,
        changes: &mut Transaction<'_>,
        id: JobId,
    ) -> Result<(), StoreError> {
        let mut submission = self.submission(id)?;
        let staging = &mut submission.payload.setup.staging;
        if staging.is_empty() {
            return Ok(());
        }
        match self.store.has(Table::ENDED_JOBS, job_key(id))?
            || self.store.has(Table::ENDED_ARRAYS, job_key(id))?
        {
            true => drop(take_passwords(staging)),
            false => self.check_key(staging)?,
        }
        if let Some(StoredSource::Clear(source)) = self.store.get(Table::SOURCES, job_key(id))? {
            self.put_source(changes, id, &source, true)?;
        }
        self.put_submission(changes, id, &submission)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::config::Config;
    use crate::store::Store;

    #[test]
    fn passwords_that_were_stored_in_the_clear_are_sealed_or_if_their_job_has_ended_erased() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&directory.path().join("store"), false).unwrap();
        let archive = Archive::new(store, Arc::new(Config::local(directory.path())));
        let url = "https://data.example.org/f?signature=hunter2".into();
        let target = Some(Target::Remote(Remote::Http { url, login: Some("me:hunter2".into()) }));
        let (open, ended, mut submission) = (JobId(1), JobId(2), Submission::default());
        submission.payload.setup.staging = vec![Transfer { target, ..Transfer::default() }];
        let stored = archive.store.write(|changes| {
            changes.put(Table::SUBMISSIONS, job_key(open), &submission)?;
            changes.put(Table::SUBMISSIONS, job_key(ended), &submission)?;
            changes.put(Table::SOURCES, job_key(open), b"hunter2")?;
            changes.put(Table::ENDED_JOBS, job_key(ended), &json!({}))
        });
        stored.unwrap();
        archive.seal_old_passwords().unwrap();

        let mut dump = Vec::new();
        archive.store.dump(&mut dump).unwrap();
        let dump = String::from_utf8(dump).unwrap();
        assert!(!dump.contains("hunter2") && !dump.contains("104,117,110"), "{dump}");
        assert_eq!(archive.source(open).unwrap(), b"hunter2");
        let is_whole = |id| {
            let mut stored = archive.submission(id).unwrap();
            archive.put_passwords_back(id, &mut stored.payload.setup.staging).unwrap();
            stored == submission
        };
        assert_eq!([open, ended].map(is_whole), [true, false]);
    }
}
