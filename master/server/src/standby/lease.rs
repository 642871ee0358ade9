//! The right to act as the master: the name of the one file in `store/lease`. All of it blocks.
//!
//! Every change renames the file from the name that was last seen, and no name comes twice. So of
//! two changes only one succeeds, on any file system whose renames are atomic, however stale its
//! caches are. Locks would not do: NFS frees a dead client's after 90 s, or never.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(super) const DIRECTORY: &str = "lease";
/// How long a lease must have stood still before it is taken.
pub(super) const TAKEN_AFTER: Duration = Duration::from_secs(12);
/// Whoever released the lease leaves it to the standby for this long.
const RETAKEN_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub(super) term: u64,
    renewals: u64,
    is_held: bool,
    pub(super) holder: String,
}

/// Once a store has a lease, every master goes by it, whatever its configuration says.
pub(crate) fn is_shared(store: &Path) -> bool {
    store.join(DIRECTORY).exists()
}

/// If two do this at once, one of them fails.
pub(super) fn create(store: &Path) -> io::Result<()> {
    let draft = tempfile::tempdir_in(store)?;
    let first = Lease { term: 0, renewals: 0, is_held: false, holder: "nobody".into() };
    File::create(draft.path().join(first.name()))?;
    File::open(draft.path())?.sync_all()?;
    fs::rename(draft.path(), store.join(DIRECTORY))
}

impl Lease {
    /// A listing can miss a file that is being renamed.
    pub(super) fn look(store: &Path) -> io::Result<Option<Self>> {
        let names = fs::read_dir(store.join(DIRECTORY))?.map(|entry| Ok(entry?.file_name()));
        let names = names.collect::<io::Result<Vec<_>>>()?;
        let found = names.iter().filter_map(|name| Self::parse(name.to_str()?));
        Ok(found.max_by_key(|lease| (lease.term, lease.renewals)))
    }

    /// Each of these returns nothing if the lease has changed meanwhile.
    pub(super) fn take(&self, store: &Path, holder: &str) -> io::Result<Option<Self>> {
        let term = self.term.saturating_add(1);
        self.change(store, Self { term, renewals: 0, is_held: true, holder: holder.into() })
    }

    pub(super) fn renew(&self, store: &Path) -> io::Result<Option<Self>> {
        self.change(store, Self { renewals: self.renewals + 1, ..self.clone() })
    }

    pub(super) fn release(&self, store: &Path) -> io::Result<Option<Self>> {
        self.change(store, Self { is_held: false, ..self.clone() })
    }

    fn change(&self, store: &Path, to: Self) -> io::Result<Option<Self>> {
        match fs::rename(self.path(store), to.path(store)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            renamed => renamed.map(|()| Some(to)),
        }
    }

    fn path(&self, store: &Path) -> PathBuf {
        store.join(DIRECTORY).join(self.name())
    }

    fn name(&self) -> String {
        let state = if self.is_held { "held" } else { "released" };
        format!("{}.{}.{state}.{}", self.term, self.renewals, self.holder)
    }

    fn parse(name: &str) -> Option<Self> {
        let [term, renewals, state, holder] = *Vec::from_iter(name.splitn(4, '.')) else {
            return None;
        };
        let (term, renewals) = (term.parse().ok()?, renewals.parse().ok()?);
        Some(Self { term, renewals, is_held: state == "held", holder: holder.into() })
    }
}

/// What a standby has seen of the lease, by its own clock.
#[derive(Default)]
pub(super) struct Watch(Option<(Lease, Instant)>);

impl Watch {
    /// `now` must be after the lease was looked at.
    pub(super) fn may_take(&mut self, lease: &Lease, own_name: &str, now: Instant) -> bool {
        self.0.take_if(|(seen, _)| seen != lease);
        let still_for = now - self.0.get_or_insert((lease.clone(), now)).1;
        match lease.is_held {
            true => still_for >= TAKEN_AFTER,
            false => lease.holder != own_name || still_for >= RETAKEN_AFTER,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held() -> (tempfile::TempDir, Lease) {
        let store = tempfile::tempdir().unwrap();
        create(store.path()).unwrap();
        let free = Lease::look(store.path()).unwrap().unwrap();
        let lease = free.take(store.path(), "front.example.org").unwrap().unwrap();
        (store, lease)
    }

    #[test]
    fn of_a_renewal_and_a_take_over_only_the_first_succeeds() {
        let (directory, seen) = held();
        let store = directory.path();
        assert!(create(store).is_err());
        let renewed = seen.renew(store).unwrap().unwrap();
        assert_eq!(seen.take(store, "spare").unwrap(), None);
        assert_eq!(Lease::look(store).unwrap().unwrap(), renewed);

        let taken = renewed.take(store, "spare").unwrap().unwrap();
        assert_eq!((renewed.renew(store).unwrap(), renewed.release(store).unwrap()), (None, None));
        assert_eq!((Lease::look(store).unwrap().unwrap(), taken.term), (taken, 2));
    }

    #[test]
    fn a_held_lease_is_taken_only_after_it_has_stood_still() {
        let ((store, lease), mut watch, start) = (held(), Watch::default(), Instant::now());
        let renewed = lease.renew(store.path()).unwrap().unwrap();
        assert!(!watch.may_take(&lease, "spare", start));
        assert!(!watch.may_take(&renewed, "spare", start + TAKEN_AFTER));
        assert!(watch.may_take(&renewed, "spare", start + 2 * TAKEN_AFTER));
    }

    #[test]
    fn a_released_lease_goes_to_the_other_master_first() {
        let ((store, lease), mut own, now) = (held(), Watch::default(), Instant::now());
        let released = lease.release(store.path()).unwrap().unwrap();
        assert!(Watch::default().may_take(&released, "spare", now));
        assert!(!own.may_take(&released, &lease.holder, now));
        assert!(own.may_take(&released, &lease.holder, now + RETAKEN_AFTER));
    }
}
