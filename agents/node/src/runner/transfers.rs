//! Reaches the other end of a transfer, from a thread that may block: by itself on a host, through
//! its keeper in a guest, and through the master for the submitter's files.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::time::sleep;
use topcluster_model::JobId;
use topcluster_model::staging::{FileKind, Remote, Source, Transfer, Upload};
use topcluster_protocol::node::Call;
use topcluster_protocol::staging::{FileCall, FileHeader, HostTask};
use topcluster_protocol::unpack;
use topcluster_transfer::{FileStream, is_transient};

use super::node::{Node, Place};
use crate::chunks::{next_piece, pieces};
use crate::uplink::CallError;

const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(25)];

#[derive(Clone)]
pub(super) struct Transfers {
    pub(super) node: Arc<Node>,
    pub(super) runtime: Handle,
}

impl Transfers {
    fn wait<T>(&self, work: impl Future<Output = Result<T, CallError>>) -> io::Result<T> {
        Ok(self.runtime.block_on(self.node.unless_ended(work))?)
    }

    pub(super) fn call(&self, request: Call) -> io::Result<Bytes> {
        self.wait(self.node.uplink.call(request))
    }

    fn host_task(&self, task: HostTask) -> io::Result<Bytes> {
        self.wait(self.node.uplink.host_task(task))
    }

    /// Each allocation's keeper takes only the permits that were made for it.
    fn permitted(&self, transfer: &Transfer) -> Box<Transfer> {
        let moved = self.node.moved.borrow();
        let mut current = moved.iter().flat_map(|launch| &launch.payload.setup.staging);
        let is_same = |it: &&Transfer| {
            Transfer { permit: transfer.permit.clone(), ..(*it).clone() } == *transfer
        };
        Box::new(current.find(is_same).unwrap_or(transfer).clone())
    }

    pub(super) fn with_retries(&self, transfer: impl Fn() -> io::Result<()>) -> io::Result<()> {
        for pause in PAUSES {
            match transfer() {
                Err(error) if is_transient(&error) => {
                    self.wait(async { sleep(pause).map(Ok).await })?
                }
                result => return result,
            }
        }
        transfer()
    }

    /// Wraps a stream so that reading it fails once the job is ended.
    fn interruptible<'a>(&'a self, mut stream: FileStream<'a>) -> FileStream<'a> {
        let (kind, length) = (stream.kind, stream.length);
        let next = move |_| self.wait(async { Ok(()) }).and_then(|()| next_piece(&mut stream));
        FileStream::new(kind, length, pieces(next))
    }

    pub(super) fn get<'a>(
        &'a self,
        transfer: &Transfer,
        source: &'a Source,
    ) -> io::Result<FileStream<'a>> {
        match (source, self.node.place) {
            (Source::Inline(text), _) => Ok(FileStream::new(FileKind::File, None, text.as_bytes())),
            (Source::Submitter(_, upload), _) => {
                let Upload { sha256, kind } = upload.as_ref().ok_or(ErrorKind::NotFound)?;
                let read = |offset| {
                    self.call(Call::File(FileCall::ReadSent { sha256: sha256.clone(), offset }))
                };
                Ok(FileStream::new(*kind, None, pieces(read)))
            }
            (Source::Remote(remote), Place::Host) => {
                Ok(self.interruptible(topcluster_transfer::get(remote)?))
            }
            (Source::Remote(_), Place::Guest { .. }) => {
                let header = self.host_task(HostTask::Get(self.permitted(transfer)))?;
                let FileHeader { kind, length } = unpack(&header)?;
                Ok(FileStream::new(kind, length, pieces(|_| self.host_task(HostTask::Read))))
            }
        }
    }

    pub(super) fn put(
        &self,
        stream: FileStream<'static>,
        transfer: &Transfer,
        remote: &Remote,
    ) -> io::Result<()> {
        if matches!(self.node.place, Place::Host) {
            return topcluster_transfer::put(self.interruptible(stream), remote, transfer.creation);
        }
        let header = FileHeader { kind: stream.kind, length: stream.length };
        self.host_task(HostTask::Put(self.permitted(transfer), header))?;
        send(stream, |_, data| self.host_task(HostTask::Write(data)))
    }

    /// Stores a file on the master, for `topcluster fetch`.
    pub(super) fn keep(&self, stream: FileStream, job: JobId, index: u16) -> io::Result<()> {
        let kind = stream.kind;
        send(stream, |offset, data| {
            self.call(Call::File(FileCall::Keep { job, index, kind, offset, data }))
        })
    }
}

fn send(mut from: impl Read, write: impl Fn(u64, Bytes) -> io::Result<Bytes>) -> io::Result<()> {
    let mut offset = 0;
    loop {
        let piece = next_piece(&mut from)?;
        let length = piece.len() as u64;
        write(offset, piece)?;
        if length == 0 {
            return Ok(());
        }
        offset += length;
    }
}
