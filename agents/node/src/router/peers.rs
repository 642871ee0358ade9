//! Frames to and from the routers of the job's other VMs.
//!
//! A router opens one connection to each that it sends to. Both ends prove that they know the
//! attempt's secret, and then each frame follows its length.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::tap::{LONGEST_FRAME, Tap};
use crate::remote::{self, Connection, Key};

/// Beyond these, frames are dropped, so that one peer that stalls holds up no other.
const WAITING_FOR_ONE: usize = 4 << 20;
const WAITING_FOR_ALL: usize = 16 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A frame after its length, with the room that it takes while it waits.
type Waiting = (Vec<u8>, [OwnedSemaphorePermit; 2]);

pub(super) struct Peers {
    key: Key,
    pub(super) routers: Vec<Option<SocketAddr>>,
    links: HashMap<u32, (mpsc::UnboundedSender<Waiting>, Arc<Semaphore>)>,
    room: Arc<Semaphore>,
    senders: JoinSet<()>,
}

impl Peers {
    pub(super) fn new(key: Key) -> Self {
        let room = Arc::new(Semaphore::new(WAITING_FOR_ALL));
        Self { key, routers: Vec::new(), links: HashMap::new(), room, senders: JoinSet::new() }
    }

    pub(super) fn send(&mut self, rank: u32, frame: &[u8]) {
        let Some(&Some(router)) = self.routers.get(rank as usize) else { return };
        let (queue, room) = self.links.entry(rank).or_insert_with(|| {
            let (queue, frames) = mpsc::unbounded_channel();
            self.senders.spawn(keep_sending(router, self.key.clone(), rank, frames));
            (queue, Arc::new(Semaphore::new(WAITING_FOR_ONE)))
        });
        let take = |room: &Arc<Semaphore>| room.clone().try_acquire_many_owned(frame.len() as u32);
        if let (Ok(of_one), Ok(of_all)) = (take(room), take(&self.room)) {
            let _ = queue
                .send(([&(frame.len() as u32).to_be_bytes(), frame].concat(), [of_one, of_all]));
        }
    }
}

async fn keep_sending(
    router: SocketAddr,
    key: Key,
    rank: u32,
    mut frames: mpsc::UnboundedReceiver<Waiting>,
) {
    while let Some(first) = frames.recv().await {
        if let Ok(connection) = remote::connect(router, &key, rank).await {
            let _ = send_all(connection, first, &mut frames).await;
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
        while frames.try_recv().is_ok() {}
    }
}

async fn send_all(
    connection: Connection,
    first: Waiting,
    frames: &mut mpsc::UnboundedReceiver<Waiting>,
) -> io::Result<()> {
    // Small frames are gathered, and large ones pass the buffer by.
    let mut connection = BufWriter::new(connection.into_inner());
    let mut next = Some(first);
    while let Some((frame, room)) = next {
        connection.write_all(&frame).await?;
        drop((frame, room));
        if frames.is_empty() {
            connection.flush().await?;
        }
        next = frames.recv().await;
    }
    Ok(())
}

/// Each read takes all the frames that have come.
pub(super) async fn receive(connection: Connection, tap: &Tap) -> io::Result<()> {
    let (mut connection, mut buffer, mut filled) =
        (connection.into_inner(), vec![0; 4 * LONGEST_FRAME], 0);
    loop {
        filled += match connection.read(&mut buffer[filled..]).await? {
            // The buffer is full only if a frame's length is impossible.
            0 => return Ok(()),
            length => length,
        };
        let mut rest = &mut buffer[..filled];
        while let Some(length) = rest.first_chunk().map(|it| 4 + u32::from_be_bytes(*it) as usize)
            && length <= rest.len()
        {
            let (frame, later) = rest.split_at_mut(length);
            tap.deliver(&mut frame[4..]);
            rest = later;
        }
        let left = rest.len();
        buffer.copy_within(filled - left..filled, 0);
        filled = left;
    }
}
