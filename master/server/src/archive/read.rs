//! Finding jobs, submissions, templates and samples in the store.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use topcluster_addl::{Bundle, Stack, Template};
use topcluster_control::{ApplicationError, Array, Entry, Pinned, Sample, Submission};
use topcluster_model::JobId;

use super::cache::Cache;
use crate::config::Config;
use crate::index::Index;
use crate::seal::Seal;
use crate::store::{Store, StoreError, Table, job_key};

/// Beyond this, all are forgotten, and those still in use are resolved once more.
const MAX_STACKS: usize = 1024;

pub(crate) struct Archive {
    pub(crate) store: Store,
    pub(crate) index: Index,
    pub(crate) cache: Cache,
    pub(crate) seal: Seal,
    pub(super) config: Arc<Config>,
    stacks: Mutex<HashMap<Pinned, Arc<Stack>>>,
}

impl Archive {
    pub(crate) fn new(store: Store, config: Arc<Config>) -> Self {
        let (index, cache, stacks) = Default::default();
        Self { store, index, cache, seal: Seal::new(config.staging_key()), config, stacks }
    }

    /// Finds only what has ended.
    pub(crate) fn entry(&self, id: JobId) -> Result<Option<Entry>, StoreError> {
        if let Some(job) = self.store.get(Table::ENDED_JOBS, job_key(id))? {
            return Ok(Some(Entry::Job(job)));
        }
        if id.is_adopted() {
            return Ok(None);
        }
        let mut arrays =
            self.store.scan_back(Table::ENDED_ARRAYS, b"", &job_key(JobId(id.0.saturating_add(1))));
        Ok(arrays.next().transpose()?.and_then(|array: Array| match array.id == id {
            true => Some(Entry::Array(array)),
            false => array.unmade_member(id).map(Entry::Job),
        }))
    }

    pub(crate) fn submission(&self, id: JobId) -> Result<Submission, StoreError> {
        let found = self.store.get(Table::SUBMISSIONS, job_key(id))?;
        found.ok_or_else(|| StoreError::Missing(format!("the description of job {id}")))
    }

    /// Of an array that has any.
    pub(crate) fn indices(&self, id: JobId) -> Result<Option<topcluster_jsdl::Array>, StoreError> {
        #[derive(serde::Deserialize)]
        struct Indexed {
            indices: Option<topcluster_jsdl::Array>,
        }
        let found = self.store.get::<Indexed>(Table::SUBMISSIONS, job_key(id))?;
        Ok(found
            .ok_or_else(|| StoreError::Missing(format!("the description of job {id}")))?
            .indices)
    }

    /// A member's is completed from its array's, and a member that was never made has only that.
    pub(crate) fn whole_submission(
        &self,
        id: JobId,
        array: Option<JobId>,
    ) -> Result<Submission, StoreError> {
        let Some(array) = array.map(|array| self.submission(array)).transpose()? else {
            return self.submission(id);
        };
        Ok(match self.store.get::<Submission>(Table::SUBMISSIONS, job_key(id))? {
            Some(own) => own.within(array),
            None => array,
        })
    }

    /// The inner error is for templates that this release no longer accepts.
    pub(crate) fn stack(
        &self,
        pinned: &Pinned,
    ) -> Result<Result<Arc<Stack>, ApplicationError>, StoreError> {
        let mut stacks = self.stacks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(stack) = stacks.get(pinned) {
            return Ok(Ok(stack.clone()));
        }
        if stacks.len() >= MAX_STACKS {
            stacks.clear();
        }
        let missing = || StoreError::Missing("one of the job's templates".into());
        let bundles =
            pinned.0.iter().map(|hash| self.store.get(Table::BUNDLES, hash)?.ok_or_else(missing));
        let bundles: Vec<Bundle> = bundles.collect::<Result<_, _>>()?;
        let templates = bundles.iter().map(Template::resolve).collect::<Result<_, _>>();
        let stack = templates.map(|templates| Arc::new(Stack::new(templates)));
        Ok(stack
            .inspect(|stack| drop(stacks.insert(pinned.clone(), stack.clone())))
            .map_err(Into::into))
    }

    /// Begins with the sample that held at `since`.
    pub(crate) fn samples(&self, since: Duration) -> Result<Vec<Sample>, StoreError> {
        let start = since.as_secs().to_be_bytes();
        let before = self.store.scan_back(Table::SAMPLES, b"", &start).take(1);
        before.chain(self.store.scan(Table::SAMPLES, b"", &start)).collect()
    }
}
