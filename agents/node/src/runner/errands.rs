//! What a keeper does for its guest: staging to and from the places that the host reaches.
//!
//! Each transfer has a thread, which ends when the next transfer begins.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes};
use topcluster_model::staging::{Source, Target, Transfer};
use topcluster_protocol::node::{CHUNK_BYTES, NodeReport};
use topcluster_protocol::pack;
use topcluster_protocol::staging::{Errand, Label, Setback, is_permitted};
use topcluster_transfer::{Parcel, may_pass};

use crate::uplink::Uplink;
use crate::{lock, overflow};

pub(super) struct Errands {
    keeper_token: String,
    answers: Answers,
    transfer: Option<SyncSender<(u64, Errand)>>,
}

#[derive(Clone)]
struct Answers {
    uplink: Uplink,
    /// The guest repeats its latest call until it has the outcome.
    latest: Arc<Mutex<(u64, Option<Bytes>)>>,
}

/// A transfer's thread.
struct Clerk {
    answers: Answers,
    inbox: Receiver<(u64, Errand)>,
    /// The one that is still to be answered.
    call: u64,
}

impl Errands {
    pub(super) fn new(uplink: Uplink, keeper_token: String) -> Self {
        Self { keeper_token, answers: Answers { uplink, latest: Arc::default() }, transfer: None }
    }

    pub(super) fn take(&mut self, call: u64, errand: Errand) {
        // Both streams may send these at once, and a repeat does no harm.
        if let Errand::SaveOutput(piece) = errand {
            let uplink = self.answers.uplink.clone();
            tokio::task::spawn_blocking(move || {
                if let Ok(outcome) = pack(&overflow::save(None, &piece).map_err(setback)) {
                    uplink.report(NodeReport::ErrandDone { call, outcome });
                }
            });
            return;
        }
        let mut latest = lock(&self.answers.latest);
        if latest.0 == call {
            if let Some(outcome) = latest.1.clone() {
                self.answers.uplink.report(NodeReport::ErrandDone { call, outcome });
            }
            return;
        }
        *latest = (call, None);
        drop(latest);
        let handed = match errand {
            Errand::Get(transfer) => self.begin(call, transfer, Clerk::get),
            Errand::Put(transfer, label) => {
                self.begin(call, transfer, move |clerk, transfer| clerk.put(transfer, label))
            }
            next => {
                let sent = self.transfer.as_ref().and_then(|it| it.try_send((call, next)).ok());
                sent.ok_or_else(out_of_turn)
            }
        };
        if let Err(error) = handed {
            self.answers.give(call, Err(error));
        }
    }

    fn begin(
        &mut self,
        call: u64,
        transfer: Box<Transfer>,
        work: impl FnOnce(&mut Clerk, &Transfer) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        if !is_permitted(&self.keeper_token, &transfer) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "the job did not name it"));
        }
        let (sender, inbox) = sync_channel(1);
        self.transfer = Some(sender);
        let mut clerk = Clerk { answers: self.answers.clone(), inbox, call };
        let serve = move || {
            let outcome = work(&mut clerk, &transfer);
            clerk.answers.give(clerk.call, outcome.map(|()| Bytes::new()));
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }
}

impl Answers {
    fn give(&self, call: u64, outcome: io::Result<Bytes>) {
        let mut latest = lock(&self.latest);
        if let (true, Ok(outcome)) = (*latest == (call, None), pack(&outcome.map_err(setback))) {
            latest.1 = Some(outcome.clone());
            self.uplink.report(NodeReport::ErrandDone { call, outcome });
        }
    }
}

impl Clerk {
    /// Answers the open call, and waits for the next.
    fn exchange(&mut self, answer: Bytes) -> io::Result<Errand> {
        self.answers.give(self.call, Ok(answer));
        let (call, errand) = self.inbox.recv().map_err(|_| out_of_turn())?;
        self.call = call;
        Ok(errand)
    }

    fn get(&mut self, transfer: &Transfer) -> io::Result<()> {
        let Some(Source::Remote(remote)) = &transfer.source else { return Err(out_of_turn()) };
        let mut parcel = topcluster_transfer::get(remote)?;
        let label = Label { kind: parcel.kind, length: parcel.length };
        let mut answer = pack(&label).map_err(io::Error::other)?;
        while !answer.is_empty() {
            self.exchange(answer)?;
            answer = next_piece(&mut parcel)?;
        }
        Ok(())
    }

    fn put(&mut self, transfer: &Transfer, Label { kind, length }: Label) -> io::Result<()> {
        let Some(Target::Remote(remote)) = &transfer.target else { return Err(out_of_turn()) };
        let mut contents = pieces(|_| match self.exchange(Bytes::new())? {
            Errand::Write(data) => Ok(data),
            _ => Err(out_of_turn()),
        });
        topcluster_transfer::put(
            Parcel::new(kind, length, &mut contents),
            remote,
            transfer.creation,
        )?;
        // A server that was told the length does not wait for the empty piece, but the guest does.
        io::copy(&mut contents, &mut io::sink()).map(drop)
    }
}

#[expect(clippy::needless_pass_by_value, reason = "for `map_err`")]
fn setback(error: io::Error) -> Setback {
    Setback { may_pass: may_pass(&error), message: error.to_string() }
}

fn out_of_turn() -> io::Error {
    io::Error::other("the transfer was interrupted")
}

/// Empty at the end.
pub(super) fn next_piece(from: &mut impl Read) -> io::Result<Bytes> {
    let mut piece = Vec::with_capacity(CHUNK_BYTES);
    from.take(CHUNK_BYTES as u64).read_to_end(&mut piece)?;
    Ok(piece.into())
}

/// Reads what `next` gives for each offset, until that is nothing.
pub(super) fn pieces(next: impl FnMut(u64) -> io::Result<Bytes>) -> impl Read {
    Pieces { next, unread: Bytes::new(), offset: Some(0) }
}

struct Pieces<F> {
    next: F,
    unread: Bytes,
    offset: Option<u64>,
}

impl<F: FnMut(u64) -> io::Result<Bytes>> Read for Pieces<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(offset) = self.offset.filter(|_| self.unread.is_empty()) {
            self.unread = (self.next)(offset)?;
            self.offset = (!self.unread.is_empty()).then(|| offset + self.unread.len() as u64);
        }
        (&mut self.unread).reader().read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use topcluster_model::staging::Remote;
    use topcluster_protocol::staging::permit;
    use topcluster_protocol::unpack;

    use super::*;

    #[test]
    fn a_guest_cannot_bend_a_permit_to_another_file() {
        let of = |path: &str| Some(Source::Remote(Remote::File(path.into())));
        let named = Transfer { source: of("/named"), ..Transfer::default() };
        let bent = Transfer { source: of("/other"), permit: permit("token", &named), ..named };
        let mut errands = Errands::new(crate::uplink::new().0, "token".into());
        errands.take(1, Errand::Get(bent.into()));
        let outcome = lock(&errands.answers.latest).1.clone().unwrap();
        let refusal = unpack::<Result<Bytes, Setback>>(&outcome).unwrap().unwrap_err();
        assert_eq!((&*refusal.message, refusal.may_pass), ("the job did not name it", false));
    }
}
