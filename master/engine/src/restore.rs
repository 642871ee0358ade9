//! Giving out the records that have changed, and carrying on from stored ones.
//!
//! Requests are not stored: whoever made them makes them again.

use std::collections::BTreeSet;

use crate::{Config, Engine, Record, RecordKey, Time};

impl Engine {
    /// The records must be in the order of their keys. Hosts count as disconnected until they report.
    pub fn restore(config: Config, now: Time, records: impl IntoIterator<Item = Record>) -> Self {
        let mut engine = Self::new(config, now);
        records.into_iter().for_each(|record| engine.put(record));
        engine.changes = Some(BTreeSet::new());
        engine
    }

    fn put(&mut self, record: Record) {
        match record {
            Record::Totals { last_vm, requests, queues, paused, saving_per_gib } => {
                self.usage.saving_per_gib = saving_per_gib;
                (self.pool.last_id, self.backlog.paused) = (last_vm, paused);
                (self.usage.requests, self.cluster.queues) = (requests, queues);
            }
            Record::App(digest, usage) => drop(self.usage.apps.insert(digest, usage)),
            Record::Image(name, usage) => drop(self.usage.images.insert(name, usage)),
            Record::Build(key) => drop(self.builds.kept.insert(key)),
            Record::Host(id, host) => {
                host.installed.iter().for_each(|app| self.usage.count_replica(&app.digest, 1));
                for copy in &host.own_images {
                    self.own_images.holders.entry(copy.key.clone()).or_default().insert(id);
                }
                self.cluster.add(*host);
            }
            Record::Vm(vm) => self.add_vm(*vm),
            Record::Allocation(alloc) => self.resume(alloc),
        }
    }

    /// The site went on after the backup from which the records come. It has given out VMs' ids, and
    /// may have run other owners' payloads in the pool's VMs.
    pub fn distrust_pool(&mut self, skipped_ids: u64) {
        self.pool.last_id += skipped_ids;
        self.changed(RecordKey::Totals);
        for id in Vec::from_iter(self.vms().map(|vm| vm.id)) {
            _ = self.evict(id);
        }
    }

    pub fn take_changes(&mut self) -> BTreeSet<RecordKey> {
        self.changes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Absent if what it was about is gone.
    pub fn record(&self, key: &RecordKey) -> Option<Record> {
        Some(match key {
            RecordKey::Totals => Record::Totals {
                last_vm: self.pool.last_id,
                requests: self.usage.requests,
                queues: self.cluster.queues.clone(),
                paused: self.backlog.paused,
                saving_per_gib: self.usage.saving_per_gib,
            },
            RecordKey::App(id) => Record::App(id.clone(), self.usage.apps.get(id)?.clone()),
            RecordKey::Image(id) => Record::Image(id.clone(), self.usage.images.get(id)?.clone()),
            RecordKey::Build(key) => Record::Build(self.builds.kept.get(key)?.clone()),
            RecordKey::Host(id) => Record::Host(*id, Box::new(self.cluster.host(*id).clone())),
            RecordKey::Vm(id) => Record::Vm(Box::new(self.pool.vms.get(id)?.clone())),
            RecordKey::Allocation(id) => {
                Record::Allocation(Box::new(self.allocation(*id)?.clone()))
            }
        })
    }
}
