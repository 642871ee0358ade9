//! Reaches the other end of a transfer, from a thread that may block: by itself on a host, through
//! its keeper in a guest, and through the master for the submitter's files.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use topcluster_model::JobId;
use topcluster_model::staging::{FileKind, Remote, Source, Transfer, Upload};
use topcluster_protocol::node::Call;
use topcluster_protocol::staging::{Errand, FileCall, Label, Setback};
use topcluster_protocol::unpack;
use topcluster_transfer::{Parcel, may_pass};

use crate::runner::errands::{next_piece, pieces};
use crate::runner::{Node, Place};

/// Before each further try.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(25)];

pub(super) struct Courier {
    node: Arc<Node>,
    runtime: Handle,
}

impl Courier {
    pub(super) fn new(node: Arc<Node>, runtime: Handle) -> Self {
        Self { node, runtime }
    }

    fn unless_ended<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.node.ended() => Err(io::Error::other("the job was ended")),
                result = work => Ok(result),
            }
        })
    }

    pub(super) fn call(&self, request: Call) -> io::Result<Bytes> {
        let reply = self.unless_ended(self.node.uplink.call(request))?;
        reply.map_err(|refusal| io::Error::new(ErrorKind::InvalidInput, refusal))
    }

    fn errand(&self, errand: Errand) -> io::Result<Bytes> {
        let outcome: Result<Bytes, Setback> =
            unpack(&self.call(Call::Errand(errand))?).map_err(io::Error::other)?;
        outcome.map_err(|Setback { message, may_pass }| {
            io::Error::new(
                if may_pass { ErrorKind::Other } else { ErrorKind::InvalidInput },
                message,
            )
        })
    }

    pub(super) fn with_retries(&self, transfer: impl Fn() -> io::Result<()>) -> io::Result<()> {
        for pause in PAUSES {
            match transfer() {
                Err(error) if may_pass(&error) => {
                    self.unless_ended(async { tokio::time::sleep(pause).await })?
                }
                result => return result,
            }
        }
        transfer()
    }

    /// One that stops when the job is ended.
    fn interruptible<'a>(&'a self, mut parcel: Parcel<'a>) -> Parcel<'a> {
        let (kind, length) = (parcel.kind, parcel.length);
        Parcel::new(
            kind,
            length,
            pieces(move |_| self.unless_ended(async {}).and_then(|()| next_piece(&mut parcel))),
        )
    }

    pub(super) fn get<'a>(
        &'a self,
        transfer: &Transfer,
        source: &'a Source,
    ) -> io::Result<Parcel<'a>> {
        match (source, self.node.place) {
            (Source::Inline(text), _) => Ok(Parcel::new(FileKind::File, None, text.as_bytes())),
            (Source::Submitter(_, upload), _) => {
                let Upload { sha256, kind } = upload.as_ref().ok_or(ErrorKind::NotFound)?;
                let read = |offset| {
                    self.call(Call::File(FileCall::ReadSent { sha256: sha256.clone(), offset }))
                };
                Ok(Parcel::new(*kind, None, pieces(read)))
            }
            (Source::Remote(remote), Place::Host) => {
                Ok(self.interruptible(topcluster_transfer::get(remote)?))
            }
            (Source::Remote(_), Place::Guest(_)) => {
                let label = self.errand(Errand::Get(transfer.clone().into()))?;
                let Label { kind, length } = unpack(&label).map_err(io::Error::other)?;
                Ok(Parcel::new(kind, length, pieces(|_| self.errand(Errand::Read))))
            }
        }
    }

    pub(super) fn put(
        &self,
        parcel: Parcel<'static>,
        transfer: &Transfer,
        remote: &Remote,
    ) -> io::Result<()> {
        if matches!(self.node.place, Place::Host) {
            return topcluster_transfer::put(self.interruptible(parcel), remote, transfer.creation);
        }
        let label = Label { kind: parcel.kind, length: parcel.length };
        self.errand(Errand::Put(transfer.clone().into(), label))?;
        send(parcel, |_, data| self.errand(Errand::Write(data)))
    }

    /// On the master, for `fetch`.
    pub(super) fn keep(&self, parcel: Parcel, job: JobId, index: u16) -> io::Result<()> {
        let kind = parcel.kind;
        send(parcel, |offset, data| {
            self.call(Call::File(FileCall::Keep { job, index, kind, offset, data }))
        })
    }
}

/// Piece by piece with their offsets, and then an empty one.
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
