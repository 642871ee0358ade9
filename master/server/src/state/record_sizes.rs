//! What each user's jobs take in the store, so that one user's cannot fill the master's disk.

use topcluster_model::JobId;

use super::State;
use crate::config::SchedulerKind;
use crate::room::{self, OverShare};
use crate::store::{StoreError, Table};
use crate::submission::job_key;

/// About what a job's other records take, which do not grow with its document.
const BESIDES_BYTES: u64 = 2 << 10;
/// sled keeps earlier copies of a page for a while.
const COPIES: u64 = 4;

impl State {
    /// For a record that was just put.
    pub(super) fn charge(
        &mut self,
        owner: &str,
        table: Table,
        id: JobId,
    ) -> Result<(), StoreError> {
        let total = self.record_bytes(owner)? + self.weight(table, id)?;
        self.store.put(Table::RecordBytes, owner, &total)
    }

    /// One that was stored before any was charged is given back too, down to nothing.
    pub(super) fn delete_charged(
        &mut self,
        owner: &str,
        table: Table,
        id: JobId,
    ) -> Result<(), StoreError> {
        let total = self.record_bytes(owner)?.saturating_sub(self.weight(table, id)?);
        self.store.delete(table, job_key(id));
        self.store.put(Table::RecordBytes, owner, &total)
    }

    pub(crate) fn room_for_records(
        &self,
        owner: &str,
    ) -> Result<Result<(), OverShare>, StoreError> {
        Ok(match self.config.scheduler.kind {
            SchedulerKind::Local => Ok(()),
            _ => room::check_share(&self.config.state_dir, self.record_bytes(owner)?),
        })
    }

    fn record_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        Ok(self.store.get(Table::RecordBytes, owner)?.unwrap_or(0))
    }

    fn weight(&self, table: Table, id: JobId) -> Result<u64, StoreError> {
        Ok(self
            .store
            .length(table, job_key(id))?
            .map_or(0, |bytes| COPIES * (bytes as u64 + BESIDES_BYTES)))
    }
}
