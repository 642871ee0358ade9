//! Sends a growing file to the master. Memory stays flat, and the writer waits for the master only
//! while the disk is full.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::{FallocateFlags, fallocate};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use topcluster_protocol::node::CHUNK_BYTES;

use crate::backlog::Backlog;
use crate::overflow::Destination;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The pause after a short write, so that a chatty job does not cost the master a call per line.
const BATCHING_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Log {
    file: Arc<File>,
    end: watch::Sender<Option<u64>>,
    shipper: JoinSet<()>,
}

/// The writing end of a log that is kept in a nameless file of our own.
#[derive(Clone)]
pub(crate) struct Spool {
    file: Arc<File>,
    grown: Arc<Notify>,
    backlog: Arc<Backlog>,
}

struct Shipper {
    destination: Destination,
    file: Arc<File>,
    spool: Option<Spool>,
    end: watch::Receiver<Option<u64>>,
}

impl Log {
    pub(crate) fn spooled(destination: Destination, directory: &Path) -> io::Result<(Self, Spool)> {
        Ok(Self::spooled_in(destination, Arc::new(tempfile::tempfile_in(directory)?)))
    }

    /// The file must be empty.
    pub(crate) fn spooled_in(destination: Destination, file: Arc<File>) -> (Self, Spool) {
        let spool = Spool { file: file.clone(), grown: Arc::default(), backlog: Arc::default() };
        (Self::start(destination, file, Some(spool.clone())), spool)
    }

    /// Follows a file that others write, from its position on.
    pub(crate) fn following(destination: Destination, file: File) -> Self {
        Self::start(destination, Arc::new(file), None)
    }

    fn start(destination: Destination, file: Arc<File>, spool: Option<Spool>) -> Self {
        let (end, watched_end) = watch::channel(None);
        let task = Shipper { destination, file: file.clone(), spool, end: watched_end };
        // A spool's writer moves this position, and may do so before the task first runs.
        let (start, mut shipper) = ((&*file).stream_position().unwrap_or(0), JoinSet::new());
        shipper.spawn(task.ship(start));
        Self { file, end, shipper }
    }

    pub(crate) async fn finish(mut self) {
        self.end.send_replace(Some(length(&self.file)));
        self.shipper.join_next().await;
    }
}

impl Spool {
    pub(crate) fn append(&self, data: &[u8]) -> io::Result<()> {
        let written = self.backlog.append(&self.file, data);
        self.grown.notify_one();
        written
    }

    /// After this returns, appending a pipe's capacity cannot fail.
    pub(crate) async fn has_room(&self) {
        self.backlog.has_room().await;
    }
}

impl Shipper {
    async fn ship(mut self, start: u64) {
        // `position` is in the file, and `offset` in the log. The payload may truncate its file.
        let (mut position, mut offset) = (start, 0);
        loop {
            let end = *self.end.borrow();
            let available = end.unwrap_or_else(|| length(&self.file));
            if available < position {
                position = 0;
            }
            let mut data = vec![0; (available - position).min(CHUNK_BYTES as u64) as usize];
            let from_file = self.file.read_at(&mut data, position).unwrap_or(0);
            data.truncate(from_file);
            if let (0, Some(spool)) = (from_file, &self.spool) {
                data = spool.backlog.take(&self.file, position);
            }
            let count = data.len();
            if count == 0 {
                if end.is_some() {
                    return;
                }
                self.wait_for_more().await;
                continue;
            }
            self.destination.write(offset, data.into()).await;
            // A spool is read on even then, to free its space.
            if self.destination.is_closed() && self.spool.is_none() {
                return;
            }
            self.release(position, from_file);
            position += from_file as u64;
            offset += count as u64;
            if count < CHUNK_BYTES {
                let _ = timeout(BATCHING_PAUSE, self.end.wait_for(Option::is_some)).await;
            }
        }
    }

    async fn wait_for_more(&mut self) {
        let grown = async {
            match &self.spool {
                Some(spool) => spool.grown.notified().await,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        };
        tokio::select! {
            () = grown => {}
            _ = self.end.wait_for(Option::is_some) => {}
        }
    }

    /// Gives back the disk space of what the master now has, a whole chunk at a time.
    fn release(&self, position: u64, count: usize) {
        let chunk = CHUNK_BYTES as u64;
        let (from, to) = (position / chunk * chunk, (position + count as u64) / chunk * chunk);
        if self.spool.is_some() && to > from {
            let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(&*self.file, punch, from.cast_signed(), (to - from).cast_signed());
        }
    }
}

fn length(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;
    use tokio::net::UnixStream;
    use topcluster_model::Stream;
    use topcluster_protocol::link;
    use topcluster_protocol::node::{AgentToWorker, Call, NodeReport, WorkerToAgent};

    use super::*;
    use crate::overflow::Overflow;

    #[tokio::test]
    async fn what_is_written_before_the_shipper_first_runs_is_sent() {
        let (uplink, _orders, mut driver) = crate::uplink::new();
        let destination = Destination::new(&uplink, Stream::Deploy, "app", Overflow::Dropped);
        let (_log, spool) = Log::spooled(destination, &std::env::temp_dir()).unwrap();
        spool.append(b"first").unwrap();
        tokio::task::yield_now().await;
        spool.append(b"second").unwrap();

        let (ours, theirs) = UnixStream::pair().unwrap();
        tokio::spawn(async move { driver.run(theirs, None).await });
        let sent = link::<_, WorkerToAgent, AgentToWorker>(ours).next().await.unwrap().unwrap();
        let WorkerToAgent::Report(NodeReport::Call { request, .. }) = sent else {
            panic!("no call")
        };
        assert!(
            matches!(request, Call::WriteLog { offset: 0, data, .. } if data.starts_with(b"first"))
        );
    }
}
