//! Bringing a store of an earlier format up to date, at the first start of a later release.

mod format_1;
mod format_1_jobs;

use tracing::info;

use crate::store::{FORMAT, Store, StoreError, Table};

/// In [`Table::META`], from the first change of a migration to its last.
const UNFINISHED: &str = "migrating-from";
/// Each owner's jobs, up to format 2. The index has taken its place.
const OWNED: Table = Table("owned/");

/// The new format is written first, so that an earlier release refuses a store that is half done.
/// A migration that was cut short goes on at the next start.
pub(crate) fn migrate(store: &Store) -> Result<(), StoreError> {
    if let Some(earlier @ ..FORMAT) = store.get::<u32>(Table::META, "format")? {
        store.write(|changes| {
            // An earlier release may have begun with format 1, and not have finished.
            if !store.has(Table::META, UNFINISHED)? {
                changes.put(Table::META, UNFINISHED, &earlier)?;
            }
            changes.put(Table::META, "format", &FORMAT)
        })?;
        store.settle()?;
    }
    if let Some(earlier) = store.get::<u32>(Table::META, UNFINISHED)? {
        info!("converting the store from format {earlier} to format {FORMAT}");
        if earlier == 1 {
            format_1::convert(store)?;
        }
        store.clear(OWNED)?;
        store.write(|changes| {
            changes.delete(Table::META, UNFINISHED);
            Ok(())
        })?;
    }
    Ok(())
}
