//! Which key of the agents' credential each host last called with.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// No host can have this name.
pub(crate) const STANDBY: &str = "the standby";

#[derive(Default)]
pub(crate) struct KeysInUse(Mutex<HashMap<String, String>>);

impl KeysInUse {
    pub(crate) fn note(&self, caller: &str, key: &str) {
        self.lock().insert(caller.into(), key.into());
    }

    pub(crate) fn of(&self, caller: &str) -> Option<String> {
        self.lock().get(caller).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
