//! A worker's link to the agent above it: reports and calls go up, orders and replies come down.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Sink, SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::sync::{Notify, mpsc};
use topcluster_protocol::link;
use topcluster_protocol::node::{AgentToWorker, Call, NodeOrder, NodeReport, WorkerToAgent};

use crate::{Cannot, Doing, lock};

const REPEAT_INTERVAL: Duration = Duration::from_secs(2);
/// The master may have to download a package before it can reply.
const PACKAGE_REPEAT_INTERVAL: Duration = Duration::from_secs(5);

type Reply = Result<Bytes, String>;
pub(crate) type Orders = mpsc::UnboundedReceiver<AgentToWorker>;

/// What the worker's tasks send through. It outlasts any one connection.
#[derive(Clone)]
pub(crate) struct Uplink {
    /// `None` asks to hang up.
    reports: mpsc::UnboundedSender<Option<NodeReport>>,
    /// Bounded, so that repeats do not pile up while nobody reads.
    calls: mpsc::Sender<NodeReport>,
    open: Arc<OpenCalls>,
}

/// The other end of an `Uplink`, which moves its messages over connections.
pub(crate) struct Carrier {
    outbox: Outbox,
    orders: mpsc::UnboundedSender<AgentToWorker>,
    open: Arc<OpenCalls>,
}

struct Outbox {
    reports: mpsc::UnboundedReceiver<Option<NodeReport>>,
    calls: mpsc::Receiver<NodeReport>,
    /// Sent again on a new connection, since the old one may have lost it.
    latest: Option<NodeReport>,
}

#[derive(Default)]
struct OpenCalls {
    callers: Mutex<HashMap<u64, mpsc::Sender<Reply>>>,
    reconnected: Notify,
}

pub(crate) fn new() -> (Uplink, Orders, Carrier) {
    let (reports, queued_reports) = mpsc::unbounded_channel();
    let (calls, queued_calls) = mpsc::channel(1);
    let (orders, received_orders) = mpsc::unbounded_channel();
    let open = Arc::<OpenCalls>::default();
    let outbox = Outbox { reports: queued_reports, calls: queued_calls, latest: None };
    let uplink = Uplink { reports, calls, open: open.clone() };
    (uplink, received_orders, Carrier { outbox, orders, open })
}

/// Takes the socket that is standard input, so that no child inherits it.
pub(crate) fn take_stdin() -> Result<UnixStream, Cannot> {
    let take = || {
        let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.local_addr()?;
        socket.set_nonblocking(true)?;
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        UnixStream::from_std(socket)
    };
    take().doing("use standard input as the link to the agent")
}

impl Uplink {
    pub(crate) fn report(&self, report: NodeReport) {
        let _ = self.reports.send(Some(report));
    }

    /// Ends `Carrier::carry` once the reports so far have been written.
    pub(crate) fn hang_up(&self) {
        let _ = self.reports.send(None);
    }

    /// Repeats the request until the master replies.
    pub(crate) async fn call(&self, request: Call) -> Reply {
        let interval = match request {
            Call::ReadPackage { .. } => PACKAGE_REPEAT_INTERVAL,
            _ => REPEAT_INTERVAL,
        };
        let call = RandomState::new().hash_one(());
        let (caller, mut replies) = mpsc::channel(1);
        lock(&self.open.callers).insert(call, caller);
        let repeat = async {
            while self.calls.send(NodeReport::Call { call, request: request.clone() }).await.is_ok()
            {
                let _ = tokio::time::timeout(interval, self.open.reconnected.notified()).await;
            }
        };
        tokio::select! {
            biased;
            Some(reply) = replies.recv() => reply,
            () = repeat => Err("the link to the agent has closed".into()),
        }
    }
}

impl Carrier {
    /// Returns when the connection ends or the worker hangs up.
    pub(crate) async fn carry(
        &mut self,
        connection: UnixStream,
        introduction: Option<&WorkerToAgent>,
    ) {
        let (sink, mut incoming) = link::<_, AgentToWorker, WorkerToAgent>(connection).split();
        let Self { outbox, orders, open } = self;
        open.reconnected.notify_waiters();
        let read = async {
            while let Some(Ok(message)) = incoming.next().await {
                if let AgentToWorker::Order(NodeOrder::Reply { call, result }) = message {
                    if let Some(caller) = lock(&open.callers).remove(&call) {
                        let _ = caller.try_send(result);
                    }
                } else {
                    let _ = orders.send(message);
                }
            }
        };
        // After a failed write the reading goes on: the agent's last word may be `Dismiss`.
        tokio::select! {
            () = read => {}
            Ok(()) = outbox.write_to(sink, introduction) => {}
        }
    }
}

impl Outbox {
    async fn write_to<S: Sink<WorkerToAgent> + Unpin>(
        &mut self,
        mut sink: S,
        introduction: Option<&WorkerToAgent>,
    ) -> Result<(), S::Error> {
        if let Some(introduction) = introduction {
            sink.send(introduction.clone()).await?;
        }
        if let Some(report) = &self.latest {
            sink.send(WorkerToAgent::Report(report.clone())).await?;
        }
        loop {
            let report = tokio::select! {
                biased;
                report = self.reports.recv() => match report.flatten() {
                    // A signal must not come twice.
                    Some(signal @ NodeReport::Signal(_)) => signal,
                    Some(report) => self.latest.insert(report).clone(),
                    None => return Ok(()),
                },
                Some(call) = self.calls.recv() => call,
            };
            sink.send(WorkerToAgent::Report(report)).await?;
        }
    }
}
