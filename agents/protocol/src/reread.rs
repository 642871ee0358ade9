//! Keys and certificates that follow their files, so that replacing one needs no restart.

use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub(crate) const FRESH_FOR: Duration = Duration::from_secs(1);

/// What was last read without an error, since a file may be caught half written.
pub struct Reread<T, E> {
    read: Box<dyn Fn() -> Result<T, E> + Send + Sync>,
    last: Mutex<Last<T>>,
}

struct Last<T> {
    value: Arc<T>,
    tried: Instant,
    complaint: Option<String>,
}

impl<T, E: Display> Reread<T, E> {
    /// The first reading must succeed.
    pub fn new(read: impl Fn() -> Result<T, E> + Send + Sync + 'static) -> Result<Self, E> {
        let last = Last { value: Arc::new(read()?), tried: Instant::now(), complaint: None };
        Ok(Self { read: Box::new(read), last: Mutex::new(last) })
    }

    pub fn get(&self) -> Arc<T> {
        self.no_older_than(FRESH_FOR)
    }

    pub(crate) fn no_older_than(&self, age: Duration) -> Arc<T> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if last.tried.elapsed() >= age {
            last.tried = Instant::now();
            let complaint = (self.read)().map(|value| last.value = Arc::new(value)).err();
            let complaint = complaint.map(|error| error.to_string());
            if let Some(new) = complaint.as_ref().filter(|_| complaint != last.complaint) {
                tracing::warn!("{new}; what was read before stays in use");
            }
            last.complaint = complaint;
        }
        last.value.clone()
    }
}
