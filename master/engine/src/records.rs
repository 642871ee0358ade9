//! The engine's state as records that a driver can store one by one and give back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use topcluster_model::{JobId, VmId};

use crate::cache::{AppUsage, ImageUsage, Requests};
use crate::{BuildKey, Config, Engine, Host, HostId, Job, Name, Queue, Time, Vm};

/// Ordered so that a record comes after those it refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKey {
    Totals,
    App(Name),
    Image(Name),
    Build(BuildKey),
    Host(HostId),
    Vm(VmId),
    Job(JobId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Totals { last_job: u64, last_vm: u64, requests: Requests, queues: Vec<Queue>, paused: bool },
    App(Name, AppUsage),
    Image(Name, ImageUsage),
    Build(BuildKey),
    Host(HostId, Box<Host>),
    Vm(Box<Vm>),
    Job(Box<Job>),
}

impl Record {
    fn key(&self) -> RecordKey {
        match self {
            Self::Totals { .. } => RecordKey::Totals,
            Self::App(digest, _) => RecordKey::App(digest.clone()),
            Self::Image(name, _) => RecordKey::Image(name.clone()),
            Self::Build(key) => RecordKey::Build(key.clone()),
            Self::Host(id, _) => RecordKey::Host(*id),
            Self::Vm(vm) => RecordKey::Vm(vm.id),
            Self::Job(job) => RecordKey::Job(job.id),
        }
    }
}

impl Engine {
    /// Carries on from stored records, in any order, and tracks changes from here on. Hosts count
    /// as disconnected until they report.
    pub fn restore(config: Config, now: Time, mut records: Vec<Record>) -> Self {
        let mut engine = Self::new(config, now);
        records.sort_by_cached_key(Record::key);
        for record in records {
            engine.put(record);
        }
        engine.changes = Some(BTreeSet::new());
        engine
    }

    fn put(&mut self, record: Record) {
        match record {
            Record::Totals { last_job, last_vm, requests, queues, paused } => {
                self.backlog.paused = paused;
                (self.last_job, self.pool.last_id) = (last_job, last_vm);
                (self.usage.requests, self.site.queues) = (requests, queues);
            }
            Record::App(digest, usage) => drop(self.usage.apps.insert(digest, usage)),
            Record::Image(name, usage) => drop(self.usage.images.insert(name, usage)),
            Record::Build(key) => drop(self.builds.kept.insert(key)),
            Record::Host(_, host) => {
                for app in &host.installed {
                    self.usage.count_replica(&app.digest, 1);
                }
                self.site.add(*host);
            }
            Record::Vm(vm) => self.add_vm(*vm),
            Record::Job(job) => self.resume_job(job),
        }
    }

    pub(crate) fn changed(&mut self, key: RecordKey) {
        if let Some(changes) = &mut self.changes {
            changes.insert(key);
        }
    }

    /// What to write, or without a record to delete, before any action is carried out. Call it
    /// after [`Engine::poll_action`] has run dry.
    pub fn take_changes(&mut self) -> Vec<(RecordKey, Option<Record>)> {
        let keys = self.changes.as_mut().map(std::mem::take).unwrap_or_default();
        keys.into_iter().map(|key| (key.clone(), self.record(key))).collect()
    }

    fn record(&self, key: RecordKey) -> Option<Record> {
        Some(match key {
            RecordKey::Totals => Record::Totals {
                last_job: self.last_job,
                last_vm: self.pool.last_id,
                requests: self.usage.requests,
                queues: self.site.queues.clone(),
                paused: self.backlog.paused,
            },
            RecordKey::App(digest) => {
                Record::App(digest.clone(), self.usage.apps.get(&digest)?.clone())
            }
            RecordKey::Image(name) => {
                Record::Image(name.clone(), self.usage.images.get(&name)?.clone())
            }
            RecordKey::Build(key) => Record::Build(self.builds.kept.get(&key)?.clone()),
            RecordKey::Host(id) => Record::Host(id, Box::new(self.site.host(id).clone())),
            RecordKey::Vm(id) => Record::Vm(Box::new(self.pool.vms.get(&id)?.clone())),
            RecordKey::Job(id) => Record::Job(self.jobs.get(&id)?.clone()),
        })
    }
}
