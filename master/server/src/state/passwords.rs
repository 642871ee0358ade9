//! Staging passwords, and the queries of URLs, which may be signed. They are stored sealed and apart
//! from their job's description, and only until the job ends.

use serde::{Deserialize, Serialize};
use topcluster_model::JobId;
use topcluster_model::staging::{Remote, Source, Target, Transfer};
use tracing::warn;

use super::State;
use crate::seal::{SealError, Sealed};
use crate::store::{StoreError, Table};
use crate::submission::{Submission, job_key};

/// In [`Table::Meta`], once no record is left from a release that stored them in the clear.
const ALL_SEALED: &str = "passwords-sealed";
const RECORDS_PER_COMMIT: usize = 1000;

/// A sweep's document.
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

impl State {
    /// After this, storing the job cannot fail for want of the key.
    pub(crate) fn admit_passwords(&self, staging: &[Transfer]) -> Result<(), SealError> {
        take_passwords(&mut staging.to_vec()).map_or(Ok(()), |_| self.seal.prepare())
    }

    pub(super) fn put_submission(
        &mut self,
        id: JobId,
        submission: &Submission,
    ) -> Result<(), StoreError> {
        let mut submission = submission.clone();
        if let Some(whole) = take_passwords(&mut submission.payload.setup.staging) {
            let sealed = self.seal.close(serde_json::to_vec(&whole)?)?;
            self.store.put(Table::Passwords, job_key(id), &sealed)?;
        }
        self.store.put(Table::Submissions, job_key(id), &submission)
    }

    /// The inner error is the job's, and the outer one the master's.
    pub(super) fn put_passwords_back(
        &self,
        id: JobId,
        staging: &mut [Transfer],
    ) -> Result<Result<(), SealError>, StoreError> {
        let whole: Vec<Remote> =
            match self.store.get(Table::Passwords, job_key(id))?.map(|it| self.seal.open(&it)) {
                Some(Ok(text)) => serde_json::from_slice(&text)?,
                Some(Err(error)) => return Ok(Err(error)),
                None => Vec::new(),
            };
        remotes(staging).zip(whole).for_each(|(remote, whole)| *remote = whole);
        Ok(Ok(()))
    }

    /// Any member may have a password if the first stages anything. Without a key none is admitted.
    pub(super) fn put_source(
        &mut self,
        id: JobId,
        source: &[u8],
        first: &Submission,
    ) -> Result<(), StoreError> {
        let stored = match !first.payload.setup.staging.is_empty() && self.seal.prepare().is_ok() {
            true => StoredSource::Sealed(self.seal.close(source.into())?),
            false => StoredSource::Clear(source.into()),
        };
        self.store.put(Table::Sources, job_key(id), &stored)
    }

    pub(super) fn source(&self, id: JobId) -> Result<Result<Vec<u8>, SealError>, StoreError> {
        match self.store.get(Table::Sources, job_key(id))? {
            Some(StoredSource::Sealed(sealed)) => Ok(self.seal.open(&sealed)),
            Some(StoredSource::Clear(source)) => Ok(Ok(source)),
            None => Err(StoreError::Missing(format!("the document of sweep {id}"))),
        }
    }

    /// Reads every description, once in a store's life.
    pub(super) fn seal_old_passwords(&mut self) -> Result<(), StoreError> {
        if self.store.get(Table::Meta, ALL_SEALED)? == Some(true) {
            return Ok(());
        }
        let mut is_done = true;
        for (count, id) in (1..).zip(self.store.job_ids(Table::Submissions, 0..u64::MAX)) {
            let id = id?;
            let mut submission = self.description(id)?;
            if self.store.get::<serde::de::IgnoredAny>(Table::Ended, job_key(id))?.is_some() {
                if take_passwords(&mut submission.payload.setup.staging).is_some() {
                    self.put_submission(id, &submission)?;
                }
            } else if let Err(error) = self.admit_passwords(&submission.payload.setup.staging) {
                warn!(job = %id, "its passwords stay in the clear: {error}");
                is_done = false;
            } else {
                self.put_submission(id, &submission)?;
                if let Some(StoredSource::Clear(source)) =
                    self.store.get(Table::Sources, job_key(id))?
                {
                    self.put_source(id, &source, &submission)?;
                }
            }
            if count % RECORDS_PER_COMMIT == 0 {
                self.store.commit()?;
            }
        }
        self.store.put(Table::Meta, ALL_SEALED, &is_done)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use topcluster_protocol::node::Payload;

    use super::*;
    use crate::config::Config;
    use crate::store::Store;

    fn with_password(password: &str) -> Submission {
        let url = format!("https://data.example.org/f?signature={password}");
        let remote = Remote::Http { url, login: Some(format!("me:{password}")) };
        let mut payload = Payload::default();
        payload.setup.staging =
            vec![Transfer { target: Some(Target::Remote(remote)), ..Transfer::default() }];
        serde_json::from_value(serde_json::json!({"name": "", "hold": {}, "payload": payload}))
            .unwrap()
    }

    fn restore(directory: &Path, store: Store) -> State {
        let config = Config::local(directory);
        let engine = config.for_engine();
        State::restore(Arc::new(config), engine, Vec::new(), store).unwrap()
    }

    #[test]
    fn passwords_that_were_stored_in_the_clear_are_sealed_or_if_their_job_has_ended_erased() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::open(&directory.path().join("store"), false).unwrap();
        let (open, ended, submission) = (JobId(1), JobId(2), with_password("hunter2"));
        for id in [open, ended] {
            store.put(Table::Submissions, job_key(id), &submission).unwrap();
        }
        store.put(Table::Sources, job_key(open), b"hunter2").unwrap();
        store.put(Table::Ended, job_key(ended), &0).unwrap();
        store.commit().unwrap();
        let mut state = restore(directory.path(), store);
        state.store.commit().unwrap();

        let mut dump = Vec::new();
        state.store.begin_dump().write(&mut dump).unwrap();
        let dump = String::from_utf8(dump).unwrap();
        assert!(!dump.contains("hunter2") && !dump.contains("104,117,110"), "{dump}");
        assert_eq!(state.source(open).unwrap().unwrap(), b"hunter2");
        let is_whole = |id| {
            let mut stored = state.description(id).unwrap();
            state.put_passwords_back(id, &mut stored.payload.setup.staging).unwrap().unwrap();
            stored == submission
        };
        assert_eq!([open, ended].map(is_whole), [true, false]);
    }
}
