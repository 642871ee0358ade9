//! Making some of a user's requests wait for each other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each upload has a thread for as long as it lasts, so one user must not have many.
const UPLOADS_PER_USER: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// Of the submissions with this idempotency key, each must see the receipt of the last.
    Key {
        owner: String,
        key: String,
    },
    /// Each of these must see what the last has opened.
    Reruns {
        owner: String,
    },
    Uploads {
        owner: String,
    },
}

#[derive(Clone, Default)]
pub(crate) struct Turns(Arc<Mutex<HashMap<Subject, Weak<Semaphore>>>>);

impl Turns {
    pub(crate) async fn take(&self, subject: Subject) -> Option<OwnedSemaphorePermit> {
        let at_once = if matches!(subject, Subject::Uploads { .. }) { UPLOADS_PER_USER } else { 1 };
        let semaphore = {
            let mut subjects = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            subjects.retain(|_, semaphore| semaphore.strong_count() > 0);
            let shared = subjects.entry(subject).or_default();
            let semaphore = shared.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(at_once)));
            *shared = Arc::downgrade(&semaphore);
            semaphore
        };
        semaphore.acquire_owned().await.ok()
    }
}
