//! Which key of the agents' credential each host last called with, and which keys are retired.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::store::{Store, StoreError, Table};

/// No host can have this name.
pub(crate) const STANDBY: &str = "the standby";
/// In [`Table::META`], since a standby that takes over may still have them in its file.
const RETIRED: &str = "retired-keys";

pub(crate) struct KeysInUse(Mutex<Keys>);

struct Keys {
    by_caller: HashMap<String, String>,
    retired: BTreeSet<String>,
}

impl KeysInUse {
    /// Blocks, as `retire` does.
    pub(crate) fn load(store: &Store) -> Result<Self, StoreError> {
        let retired = store.get(Table::META, RETIRED)?.unwrap_or_default();
        Ok(Self(Mutex::new(Keys { by_caller: HashMap::new(), retired })))
    }

    pub(crate) fn retire(&self, store: &Store, keys: &[String]) -> Result<(), StoreError> {
        store.write(|changes| {
            let retired = &mut self.lock().retired;
            retired.extend(keys.iter().cloned());
            changes.put(Table::META, RETIRED, retired)
        })
    }

    pub(crate) fn is_retired(&self, key: &str) -> bool {
        self.lock().retired.contains(key)
    }

    pub(crate) fn note(&self, caller: &str, key: &str) {
        self.lock().by_caller.insert(caller.into(), key.into());
    }

    pub(crate) fn of(&self, caller: &str) -> Option<String> {
        self.lock().by_caller.get(caller).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, Keys> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
