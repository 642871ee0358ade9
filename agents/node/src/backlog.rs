//! Keeps output in memory until it is sent, while the spool's disk is full.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use tokio::sync::Notify;
use topcluster_protocol::node::CHUNK_BYTES;

use crate::sync::lock;

/// The limit for a writer that cannot wait. It exceeds the capacity of the largest pipe.
const MOST_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Backlog {
    /// These bytes follow all those in the file.
    bytes: Mutex<VecDeque<u8>>,
    shrunk: Notify,
}

impl Backlog {
    pub(crate) fn append(&self, mut file: &File, mut data: &[u8]) -> io::Result<()> {
        let mut bytes = lock(&self.bytes);
        while bytes.is_empty()
            && !data.is_empty()
            && let Ok(written @ 1..) = file.write(data)
        {
            data = &data[written..];
        }
        if bytes.len() + data.len() > MOST_BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        bytes.extend(data);
        Ok(())
    }

    pub(crate) async fn has_room(&self) {
        while lock(&self.bytes).len() >= CHUNK_BYTES {
            self.shrunk.notified().await;
        }
    }

    /// Returns nothing until the reader's `position` has reached the file's end.
    pub(crate) fn take(&self, file: &File, position: u64) -> Vec<u8> {
        let mut bytes = lock(&self.bytes);
        if bytes.is_empty() || file.metadata().is_ok_and(|found| found.len() > position) {
            return Vec::new();
        }
        self.shrunk.notify_one();
        let count = bytes.len().min(CHUNK_BYTES);
        bytes.drain(..count).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn bytes_keep_their_order_while_a_disk_fills_and_empties() {
        let (backlog, file) = (Backlog::default(), tempfile::tempfile().unwrap());
        let full = File::options().write(true).open("/dev/full").unwrap();
        for (disk, data) in [(&file, "a"), (&full, "b"), (&file, "c")] {
            backlog.append(disk, data.as_bytes()).unwrap();
        }
        assert_eq!(backlog.take(&file, 0), b"");
        assert_eq!(backlog.take(&file, 1), b"bc");
        backlog.append(&file, b"d").unwrap();
        assert_eq!(file.metadata().unwrap().len(), 2);

        backlog.append(&full, &vec![0; CHUNK_BYTES]).unwrap();
        assert_eq!(backlog.has_room().now_or_never(), None);
        assert!(backlog.append(&full, &vec![0; MOST_BYTES]).is_err());
        assert_eq!(backlog.take(&file, 2).len(), CHUNK_BYTES);
        assert_eq!(backlog.has_room().now_or_never(), Some(()));
    }
}
