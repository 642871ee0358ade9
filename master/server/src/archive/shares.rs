//! What each user's jobs take in the store, so that one user's cannot fill the master's disk.

use topcluster_control::Command;
use topcluster_model::{JobId, Name};

use super::Archive;
use crate::room::{self, OverShare};
use crate::store::{StoreError, Table, Transaction, job_key};

/// About what a job's other records take, which do not grow with its document.
const BESIDES_BYTES: u64 = 2 << 10;
/// sled keeps earlier copies of a page for a while.
const COPIES: u64 = 4;

impl Archive {
    pub(crate) fn check_share(&self, owner: &str) -> Result<Result<(), OverShare>, StoreError> {
        let bytes = self.store.get(Table::RECORD_BYTES, owner)?.unwrap_or(0);
        Ok(self
            .config
            .scheduler
            .kind
            .map_or(Ok(()), |_| room::check_share(&self.config.state_dir, bytes)))
    }

    pub(crate) fn share_checked(&self, owner: Name) -> Result<Command, StoreError> {
        Ok(Command::ShareChecked { is_over: self.check_share(&owner)?.is_err(), owner })
    }
}

/// Counts a record that was just put.
pub(super) fn charge(
    changes: &mut Transaction<'_>,
    owner: &str,
    table: Table,
    id: JobId,
) -> Result<(), StoreError> {
    let (total, record) = weigh(changes, owner, table, id)?;
    changes.put(Table::RECORD_BYTES, owner, &(total + record))
}

/// A record from before records were counted is given back too, so the total stops at zero.
pub(super) fn delete_charged(
    changes: &mut Transaction<'_>,
    owner: &str,
    table: Table,
    id: JobId,
) -> Result<(), StoreError> {
    let (total, record) = weigh(changes, owner, table, id)?;
    changes.delete(table, job_key(id));
    let left = total.checked_sub(record).filter(|left| *left > 0);
    changes.set(
        Table::RECORD_BYTES,
        owner,
        left.map(|left| serde_json::to_vec(&left)).transpose()?,
    );
    Ok(())
}

/// What all of the owner's records count, and what this one does.
fn weigh(
    changes: &Transaction<'_>,
    owner: &str,
    table: Table,
    id: JobId,
) -> Result<(u64, u64), StoreError> {
    let record = changes
        .json(table, job_key(id))?
        .map_or(0, |json| COPIES * (json.len() as u64 + BESIDES_BYTES));
    Ok((changes.get(Table::RECORD_BYTES, owner)?.unwrap_or(0), record))
}
