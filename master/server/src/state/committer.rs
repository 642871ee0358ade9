//! The thread that commits. It is not one of the runtime's, all of which uploads and logs could take.

use std::io;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;
use topcluster_control::Command;

use crate::archive::{Archive, Commit};
use crate::log;
use crate::store::StoreError;

type Findings = Result<Vec<Command>, StoreError>;

pub(super) struct Committer(mpsc::Sender<(Commit, oneshot::Sender<Findings>)>);

impl Committer {
    pub(super) fn start(archive: Arc<Archive>) -> io::Result<Self> {
        let (sender, commits) = mpsc::channel::<(_, oneshot::Sender<_>)>();
        let work = move || {
            for (commit, done) in commits {
                log::gather(|| drop(done.send(archive.commit(commit))));
            }
        };
        std::thread::Builder::new().name("commit".into()).spawn(work)?;
        Ok(Self(sender))
    }

    /// The caller waits for one commit before it asks for the next.
    pub(super) fn commit(&self, commit: Commit) -> oneshot::Receiver<Findings> {
        let (done, findings) = oneshot::channel();
        let _ = self.0.send((commit, done));
        findings
    }
}
