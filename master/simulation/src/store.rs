//! The master's disk, in memory. A copy of it is a backup.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use topcluster_control::{
    Archive, Array, ArrayParts, ArrayTerms, Entry, History, Job, NoRerun, Obstacle, Progress,
    RecordKey, Stored, Submission,
};
use topcluster_model::JobId;

#[derive(Clone, Default)]
pub struct Store {
    pub records: BTreeMap<RecordKey, Vec<u8>>,
    pub bundles: HashMap<String, Vec<u8>>,
    pub sources: HashMap<JobId, Vec<u8>>,
    pub terms: HashMap<JobId, ArrayTerms>,
    pub submissions: HashMap<JobId, Arc<Submission>>,
    /// The jobs and arrays that have ended.
    pub jobs: BTreeMap<JobId, Arc<Job>>,
    pub arrays: BTreeMap<JobId, Arc<Array>>,
}

impl Store {
    pub(crate) fn archive(&mut self, archive: Archive) {
        match archive {
            Archive::Submission { id, submission, .. } => {
                self.submissions.insert(id, submission);
            }
            Archive::Source { id, source, .. } => drop(self.sources.insert(id, source.into())),
            Archive::Bundle { hash, bundle } => {
                self.bundles.insert(hash, serde_json::to_vec(&bundle).unwrap_or_default());
            }
            Archive::Terms { id, terms, .. } => drop(self.terms.insert(id, *terms)),
            Archive::Reopened(id) => {
                self.jobs.remove(&id);
                self.arrays.remove(&id);
            }
            Archive::EndedJob(job) => drop(self.jobs.insert(job.id, job.into())),
            Archive::EndedArray(array) => drop(self.arrays.insert(array.id, array.into())),
            Archive::Accepted { .. } | Archive::Sample(_) => {}
        }
    }

    /// How a job or an array ended, if that is on record.
    pub fn recall(&self, id: JobId) -> Option<Progress> {
        let of_job = self.jobs.get(&id).and_then(|job| Some(&job.end()?.outcome));
        let outcome = of_job.or_else(|| Some(self.arrays.get(&id)?.end()?.0))?;
        Some(Progress::ended_in(outcome.state()))
    }

    pub(crate) fn read(&self, is_backup: bool) -> Stored {
        Stored {
            records: self.records.clone().into_iter().rev().collect(),
            bundles: self.bundles.clone(),
            sources: self.sources.iter().map(|(id, source)| (*id, Ok(source.clone()))).collect(),
            is_backup,
        }
    }
}

impl History for Store {
    type Error = NoRerun;

    fn entry(&self, id: JobId) -> Result<Option<Entry>, NoRerun> {
        Ok(match (self.jobs.get(&id), self.arrays.range(..=id).next_back()) {
            (Some(job), _) => Some(Entry::Job((**job).clone())),
            (_, Some((_, array))) if array.id == id => Some(Entry::Array((**array).clone())),
            (_, array) => array.and_then(|(_, array)| array.unmade_member(id)).map(Entry::Job),
        })
    }

    fn jobs(&self, ids: Range<JobId>) -> impl Iterator<Item = Result<Job, NoRerun>> {
        self.jobs.range(ids).map(|(_, job)| Ok((**job).clone()))
    }

    fn dependents(&self, ids: Range<JobId>) -> Result<Vec<JobId>, NoRerun> {
        let jobs = self.jobs.values().map(|job| (job.id, job.failed_dependencies()));
        let arrays = self.arrays.values().map(|array| (array.id, array.failed_dependencies()));
        let found = jobs.chain(arrays).filter(|(_, on)| on.iter().any(|id| ids.contains(id)));
        Ok(found.map(|(id, _)| id).collect())
    }

    fn keep_job(&self, id: JobId) -> Result<Result<(), Obstacle>, NoRerun> {
        Ok(self.submissions.get(&id).ok_or(Obstacle::Forgotten).and_then(|it| it.check_rerun()))
    }

    fn keep_array(&self, id: JobId) -> Result<Result<ArrayParts, Obstacle>, NoRerun> {
        let found = self.sources.get(&id).zip(self.terms.get(&id)).ok_or(Obstacle::Forgotten);
        Ok(found.and_then(|(source, terms)| ArrayParts::read(source, terms.clone())))
    }

    fn bundle(&self, hash: &str) -> Result<Option<Vec<u8>>, NoRerun> {
        Ok(self.bundles.get(hash).cloned())
    }
}
