//! Locks by key, which serve the requests about one job one at a time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

/// No critical section here leaves its data half changed, so a poisoned lock is still good.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct KeyedLocks(Mutex<HashMap<String, Weak<Entry>>>);

#[derive(Default)]
struct Entry {
    latest: AtomicU64,
    busy: tokio::sync::Mutex<()>,
}

pub(crate) struct Ticket {
    entry: Arc<Entry>,
    number: u64,
}

impl KeyedLocks {
    pub(crate) fn take(&self, key: &str) -> Ticket {
        let mut entries = lock(&self.0);
        // Pruning only when the table would grow keeps the cost per call constant.
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| entry.strong_count() > 0);
        }
        let entry = entries.get(key).and_then(Weak::upgrade).unwrap_or_default();
        entries.insert(key.into(), Arc::downgrade(&entry));
        Ticket { number: entry.latest.fetch_add(1, Ordering::SeqCst) + 1, entry }
    }
}

impl Ticket {
    pub(crate) async fn wait(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.entry.busy.lock().await
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.entry.latest.load(Ordering::SeqCst) != self.number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_ticket_for_the_same_key_supersedes() {
        let locks = KeyedLocks::default();
        let (first, other) = (locks.take("1"), locks.take("2"));
        drop(locks.take("1"));
        assert!(first.is_superseded());
        assert!(!other.is_superseded());
    }
}
