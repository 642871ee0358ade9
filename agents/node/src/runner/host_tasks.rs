//! A keeper stages files for its guest, to and from the places that only the host reaches.
//!
//! Each transfer has a thread, which ends when the next transfer begins.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use topcluster_model::staging::{Source, Target, Transfer};
use topcluster_protocol::node::NodeReport;
use topcluster_protocol::pack;
use topcluster_protocol::staging::{FileHeader, HostTask, TaskFailure, is_permitted};
use topcluster_transfer::{FileStream, is_transient};

use crate::chunks::{next_piece, pieces};
use crate::error::Cannot;
use crate::overflow;
use crate::remote::Published;
use crate::sync::lock;
use crate::uplink::Uplink;

pub(super) struct HostTasks {
    keeper_token: String,
    answers: Replies,
    transfer: Option<SyncSender<(u64, HostTask)>>,
    published: Published,
}

#[derive(Clone)]
struct Replies {
    uplink: Uplink,
    /// The guest repeats its latest call until it has the outcome.
    latest: Arc<Mutex<(u64, Option<Bytes>)>>,
}

struct TransferThread {
    answers: Replies,
    inbox: Receiver<(u64, HostTask)>,
    call: u64,
}

impl HostTasks {
    pub(super) fn new(uplink: Uplink, keeper_token: String) -> Self {
        Self {
            keeper_token,
            answers: Replies { uplink, latest: Arc::default() },
            transfer: None,
            published: Published::default(),
        }
    }

    pub(super) fn take(&mut self, call: u64, task: HostTask) {
        // Both streams may send these at once, and a repeat does no harm.
        if let HostTask::SaveOutput(piece) = task {
            let uplink = self.answers.uplink.clone();
            tokio::task::spawn_blocking(move || {
                let failure = |message| TaskFailure { message, is_transient: true };
                let saved = overflow::save(None, &piece).map_err(|it| failure(it.to_string()));
                if let Ok(outcome) = pack(&saved) {
                    uplink.report(NodeReport::HostTaskDone { call, outcome });
                }
            });
            return;
        }
        if let HostTask::Publish(guest, ports) = task {
            let failure =
                |error: Cannot| TaskFailure { message: error.to_string(), is_transient: false };
            let published = self.published.add(*guest, &ports).map(|()| Bytes::new());
            if let Ok(outcome) = pack(&published.map_err(failure)) {
                self.answers.uplink.report(NodeReport::HostTaskDone { call, outcome });
            }
            return;
        }
        let mut latest = lock(&self.answers.latest);
        if latest.0 == call {
            if let Some(outcome) = latest.1.clone() {
                self.answers.uplink.report(NodeReport::HostTaskDone { call, outcome });
            }
            return;
        }
        *latest = (call, None);
        drop(latest);
        let handed = match task {
            HostTask::Get(transfer) => self.begin(call, *transfer, None),
            HostTask::Put(transfer, header) => self.begin(call, *transfer, Some(header)),
            next => {
                let sent = self.transfer.as_ref().and_then(|it| it.try_send((call, next)).ok());
                sent.ok_or_else(interrupted)
            }
        };
        if let Err(error) = handed {
            self.answers.give(call, Err(error));
        }
    }

    /// `put` describes the file that the guest sends. Without it, the guest gets a file.
    fn begin(&mut self, call: u64, transfer: Transfer, put: Option<FileHeader>) -> io::Result<()> {
        if !is_permitted(&self.keeper_token, &transfer) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "the job did not name it"));
        }
        let (sender, inbox) = sync_channel(1);
        self.transfer = Some(sender);
        let mut thread = TransferThread { answers: self.answers.clone(), inbox, call };
        let serve = move || {
            let outcome = match put {
                Some(header) => thread.put(&transfer, header),
                None => thread.get(&transfer),
            };
            thread.answers.give(thread.call, outcome.map(|()| Bytes::new()));
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }
}

impl Replies {
    fn give(&self, call: u64, outcome: io::Result<Bytes>) {
        let outcome = outcome.map_err(|error| TaskFailure {
            is_transient: is_transient(&error),
            message: error.to_string(),
        });
        let mut latest = lock(&self.latest);
        if let (true, Ok(outcome)) = (*latest == (call, None), pack(&outcome)) {
            latest.1 = Some(outcome.clone());
            self.uplink.report(NodeReport::HostTaskDone { call, outcome });
        }
    }
}

impl TransferThread {
    fn exchange(&mut self, answer: Bytes) -> io::Result<HostTask> {
        self.answers.give(self.call, Ok(answer));
        let (call, task) = self.inbox.recv().map_err(|_| interrupted())?;
        self.call = call;
        Ok(task)
    }

    fn get(&mut self, transfer: &Transfer) -> io::Result<()> {
        let Some(Source::Remote(remote)) = &transfer.source else { return Err(interrupted()) };
        let mut stream = topcluster_transfer::get(remote)?;
        let header = FileHeader { kind: stream.kind, length: stream.length };
        let mut answer = pack(&header)?;
        while !answer.is_empty() {
            self.exchange(answer)?;
            answer = next_piece(&mut stream)?;
        }
        Ok(())
    }

    fn put(&mut self, transfer: &Transfer, header: FileHeader) -> io::Result<()> {
        let Some(Target::Remote(remote)) = &transfer.target else { return Err(interrupted()) };
        let mut contents = pieces(|_| match self.exchange(Bytes::new())? {
            HostTask::Write(data) => Ok(data),
            _ => Err(interrupted()),
        });
        let stream = FileStream::new(header.kind, header.length, &mut contents);
        topcluster_transfer::put(stream, remote, transfer.creation)?;
        // A server that was told the length does not wait for the empty piece, but the guest does.
        io::copy(&mut contents, &mut io::sink()).map(drop)
    }
}

fn interrupted() -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, "the transfer was interrupted")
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
        let mut host_tasks = HostTasks::new(crate::uplink::new().0, "token".into());
        host_tasks.take(1, HostTask::Get(bent.into()));
        let outcome = lock(&host_tasks.answers.latest).1.clone().unwrap();
        let refusal = unpack::<Result<Bytes, TaskFailure>>(&outcome).unwrap().unwrap_err();
        assert_eq!((&*refusal.message, refusal.is_transient), ("the job did not name it", false));
    }
}
