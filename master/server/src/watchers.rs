//! Wakes the requests that follow a job when its state or its logs change.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use topcluster_model::JobId;

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Mutex<BTreeMap<JobId, watch::Sender<()>>>>);

impl Watchers {
    /// Subscribe before reading, so that no change falls between the two.
    pub(crate) fn subscribe(&self, job: JobId) -> Watch {
        let changes = self.lock().entry(job).or_default().subscribe();
        Watch { watchers: self.clone(), job, changes }
    }

    pub(crate) fn notify(&self, job: JobId) {
        if let Some(sender) = self.lock().get(&job) {
            sender.send_replace(());
        }
    }

    pub(crate) fn notify_all(&self, jobs: Range<JobId>) {
        self.lock().range(jobs).for_each(|(_, sender)| sender.send_replace(()));
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<JobId, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Watch {
    watchers: Watchers,
    job: JobId,
    changes: watch::Receiver<()>,
}

impl Watch {
    pub(crate) async fn changed(&mut self) {
        // The sender lives as long as any watch does.
        let _ = self.changes.changed().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut senders = self.watchers.lock();
        if senders.get(&self.job).is_some_and(|sender| sender.receiver_count() == 1) {
            senders.remove(&self.job);
        }
    }
}
