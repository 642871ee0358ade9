//! The master's disk, in memory. A copy of it is a backup.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use topcluster_control::{Archive, Array, Job, Progress, RecordKey, Stored, Submission};
use topcluster_model::JobId;

#[derive(Clone, Default)]
pub struct Store {
    pub records: BTreeMap<RecordKey, Vec<u8>>,
    pub bundles: HashMap<String, Vec<u8>>,
    pub sources: HashMap<JobId, Vec<u8>>,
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
