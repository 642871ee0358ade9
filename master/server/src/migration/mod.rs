//! Bringing a store of an earlier format up to date, at the first start of a later release.

mod format_1;
mod format_1_jobs;

use tracing::info;

use crate::store::{FORMAT, Store, StoreError, Table};

/// In [`Table::META`], from the first change of a migration to its last.
const UNFINISHED: &str = "migrating-from";

/// The new format is written first, so that an earlier release refuses a store that is half done.
/// A migration that was cut short goes on at the next start.
pub(crate) fn migrate(store: &Store) -> Result<(), StoreError> {
    if store.get(Table::META, "format")? == Some(1) {
        store.write(|changes| {
            changes.put(Table::META, UNFINISHED, &1)?;
            changes.put(Table::META, "format", &FORMAT)
        })?;
    }
    if store.has(Table::META, UNFINISHED)? {
        info!("converting the store from format 1 to format {FORMAT}");
        format_1::convert(store)?;
        store.write(|changes| {
            changes.delete(Table::META, UNFINISHED);
            Ok(())
        })?;
    }
    Ok(())
}
