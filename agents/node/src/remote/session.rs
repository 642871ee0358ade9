//! Several streams and a few messages over one connection.
//!
//! Each stream has a window of its own, so a signal never waits behind input that nobody reads.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use topcluster_model::Exit;
use topcluster_protocol::{FrameError, Link};

use super::wire::Frame;

const PIECE_BYTES: usize = 64 << 10;
const WINDOW_BYTES: usize = 1 << 20;
/// The largest capacity that an unprivileged writer can give a pipe.
const MAX_PIPE_BYTES: usize = 1 << 20;

pub(crate) struct Session {
    incoming: BoxStream<'static, Result<Frame, FrameError>>,
    outgoing: mpsc::UnboundedSender<Frame>,
    sinks: HashMap<u32, mpsc::UnboundedSender<Bytes>>,
    windows: HashMap<u32, Arc<Semaphore>>,
    is_draining: watch::Sender<bool>,
    readers: JoinSet<()>,
    writers: JoinSet<()>,
    _sender: JoinSet<()>,
}

pub(super) enum Event {
    Frame(Frame),
    /// The last of the streams that this side sends has ended.
    Sent,
    Lost,
}

impl Session {
    pub(crate) fn new<T>(link: Link<T, Frame, Frame>) -> Self
    where
        T: AsyncRead + AsyncWrite + Send + 'static,
    {
        let ((mut sink, incoming), (outgoing, mut queue)) =
            (link.split(), mpsc::unbounded_channel());
        let mut sender = JoinSet::new();
        sender.spawn(async move {
            // Frames that are ready together leave in one packet.
            while let Some(frame) = queue.recv().await
                && sink.feed(frame).await.is_ok()
                && (!queue.is_empty() || sink.flush().await.is_ok())
            {}
        });
        Self {
            incoming: incoming.boxed(),
            outgoing,
            sinks: HashMap::new(),
            windows: HashMap::new(),
            is_draining: watch::Sender::new(false),
            readers: JoinSet::new(),
            writers: JoinSet::new(),
            _sender: sender,
        }
    }

    pub(super) fn send(&self, frame: Frame) {
        let _ = self.outgoing.send(frame);
    }

    pub(super) fn send_from(
        &mut self,
        channel: u32,
        mut source: impl AsyncRead + Send + Unpin + 'static,
    ) {
        let window = Arc::new(Semaphore::new(WINDOW_BYTES));
        self.windows.insert(channel, window.clone());
        let (outgoing, mut is_draining) = (self.outgoing.clone(), self.is_draining.subscribe());
        self.readers.spawn(async move {
            let (mut buffer, mut drained) = (BytesMut::new(), 0);
            while drained < MAX_PIPE_BYTES {
                buffer.reserve(PIECE_BYTES);
                let count = tokio::select! {
                    biased;
                    read = source.read_buf(&mut buffer) => read.unwrap_or(0),
                    _ = is_draining.wait_for(|it| *it) => 0,
                };
                match window.acquire_many(count.min(WINDOW_BYTES) as u32).await {
                    Ok(room) if count > 0 => room.forget(),
                    _ => break,
                }
                drained += if *is_draining.borrow() { count } else { 0 };
                let _ = outgoing.send(Frame::Data(channel, buffer.split().freeze()));
            }
            let _ = outgoing.send(Frame::End(channel));
        });
    }

    pub(super) fn receive_into(
        &mut self,
        channel: u32,
        mut sink: impl AsyncWrite + Send + Unpin + 'static,
    ) {
        let ((pieces, mut queue), outgoing) =
            (mpsc::unbounded_channel::<Bytes>(), self.outgoing.clone());
        self.sinks.insert(channel, pieces);
        self.writers.spawn(async move {
            let mut taken = 0;
            while let Some(piece) = queue.recv().await {
                if sink.write_all(&piece).await.and(sink.flush().await).is_err() {
                    return drop(outgoing.send(Frame::Closed(channel)));
                }
                taken += piece.len();
                if taken >= WINDOW_BYTES / 4 {
                    let _ = outgoing.send(Frame::Taken(channel, std::mem::take(&mut taken) as u32));
                }
            }
            let _ = sink.shutdown().await;
        });
    }

    pub(super) fn join(
        &mut self,
        channel: u32,
        socket: impl AsyncRead + AsyncWrite + Send + 'static,
    ) {
        let (source, sink) = tokio::io::split(socket);
        self.send_from(channel, source);
        self.receive_into(channel, sink);
    }

    /// From now on a stream ends when it has nothing more to give at once.
    pub(super) fn drain(&self) {
        self.is_draining.send_replace(true);
    }

    pub(super) fn is_sending(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Carries the streams until something else happens. Safe to cancel.
    pub(super) async fn next(&mut self) -> Event {
        loop {
            let frame = tokio::select! {
                frame = self.incoming.next() => frame,
                Some(_) = self.readers.join_next() => match self.readers.is_empty() {
                    true => return Event::Sent,
                    false => continue,
                },
            };
            match frame {
                Some(Ok(Frame::Data(channel, piece))) => {
                    self.sinks.get(&channel).map(|sink| sink.send(piece).is_ok());
                }
                Some(Ok(Frame::End(channel))) => drop(self.sinks.remove(&channel)),
                Some(Ok(Frame::Taken(channel, count))) => {
                    if let Some(window) = self.windows.get(&channel) {
                        let unsent = WINDOW_BYTES.saturating_sub(window.available_permits());
                        window.add_permits(unsent.min(count as usize));
                    }
                }
                Some(Ok(Frame::Closed(channel))) => {
                    self.windows.remove(&channel).inspect(|window| window.close());
                }
                Some(Ok(frame)) => return Event::Frame(frame),
                Some(Err(_)) | None => return Event::Lost,
            }
        }
    }

    /// For a caller: whether the event ends the session, and with which exit if it is not lost.
    pub(super) async fn end_at(&mut self, event: Event) -> ControlFlow<Option<Exit>> {
        let exit = match event {
            Event::Frame(Frame::Exited(exit)) => Some(exit),
            Event::Lost => None,
            _ => return ControlFlow::Continue(()),
        };
        self.flush().await;
        ControlFlow::Break(exit)
    }

    /// Returns when all that has arrived is written out.
    pub(super) async fn flush(&mut self) {
        self.sinks.clear();
        while self.writers.join_next().await.is_some() {}
    }
}
