//! The audit log. It is in the store, so backups and the standby have it. All of it blocks.

use topcluster_api::{AuditEntry, AuditFilter};

use crate::store::{Store, StoreError, Table};

/// Each new entry beyond these replaces the oldest.
const MAX_ENTRIES: u64 = 100_000;
/// In [`Table::META`].
const LAST_NUMBER: &str = "audit";

/// The master's own log has each entry too, for a site that keeps its logs elsewhere.
pub(crate) fn log(entry: &AuditEntry) {
    let AuditEntry { admin, login, via, action, detail, status, .. } = entry;
    tracing::info!(admin, login, via, detail, status, "audit: {action}");
}

impl Store {
    /// Adds an entry and gives its number, or with that number completes it.
    pub(crate) fn audit(&self, number: Option<u64>, entry: &AuditEntry) -> Result<u64, StoreError> {
        self.write(|changes| {
            let last: u64 = changes.get(Table::META, LAST_NUMBER)?.unwrap_or(0);
            let number = number.unwrap_or(last + 1);
            changes.put(Table::META, LAST_NUMBER, &last.max(number))?;
            if let Some(oldest) = number.checked_sub(MAX_ENTRIES) {
                changes.delete(Table::AUDIT, oldest.to_be_bytes());
            }
            changes.put(Table::AUDIT, number.to_be_bytes(), entry).and(Ok(number))
        })
    }

    /// The oldest comes first.
    pub(crate) fn audited(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>, StoreError> {
        let AuditFilter { user, since, limit } = filter;
        let is_wanted = |entry: &AuditEntry| {
            (user.is_none() || [&entry.admin, &entry.login].contains(&user))
                && since.is_none_or(|since| entry.time >= since)
        };
        let latest = self.scan_back(Table::AUDIT, b"", &u64::MAX.to_be_bytes());
        let wanted = latest.filter(|entry| entry.as_ref().map_or(true, is_wanted));
        let mut entries =
            wanted.take(limit.unwrap_or(usize::MAX)).collect::<Result<Vec<_>, _>>()?;
        entries.reverse();
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn by(admin: &str) -> AuditEntry {
        let (login, via, action, summary, detail, status) = Default::default();
        let (time, admin) = (SystemTime::now(), Some(admin.into()));
        AuditEntry { time, admin, login, via, action, summary, detail, status }
    }

    #[test]
    fn an_entry_is_completed_in_its_place_and_the_oldest_makes_room() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), false).unwrap();
        let admins = |filter| {
            let entries = store.audited(&filter).unwrap().into_iter();
            Vec::from_iter(entries.map(|entry| entry.admin.unwrap()))
        };
        let first = store.audit(None, &by("unfinished")).unwrap();
        store.audit(None, &AuditEntry { login: Some("bo".into()), ..by("root") }).unwrap();
        store.audit(Some(first), &by("al")).unwrap();
        assert_eq!(admins(AuditFilter::default()), ["al", "root"]);
        assert_eq!(admins(AuditFilter { user: Some("bo".into()), ..Default::default() }), ["root"]);
        assert_eq!(admins(AuditFilter { limit: Some(1), ..Default::default() }), ["root"]);

        store.write(|changes| changes.put(Table::META, LAST_NUMBER, &MAX_ENTRIES)).unwrap();
        store.audit(None, &by("cy")).unwrap();
        assert_eq!(admins(AuditFilter::default()), ["root", "cy"]);
    }
}
