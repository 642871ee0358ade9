//! A worker's link to the agent above it: reports and calls go up, orders and replies come down.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::sync::{Notify, mpsc};
use topcluster_protocol::node::{
    AgentToWorker, Call, CallFailure, NodeOrder, NodeReport, WorkerToAgent,
};
use topcluster_protocol::staging::{HostTask, HostTaskResult, TaskFailure};
use topcluster_protocol::{FrameError, PackError, link, unpack};

use crate::error::{Cannot, Doing};
use crate::sync::lock;

const REPEAT_INTERVAL: Duration = Duration::from_secs(2);
/// The master may have to download a package before it can reply.
const PACKAGE_REPEAT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    Refused(#[from] CallFailure),
    #[error(transparent)]
    HostTask(#[from] TaskFailure),
    #[error(transparent)]
    Malformed(#[from] PackError),
    #[error("the link to the agent has closed")]
    LinkClosed,
    #[error("the job was ended")]
    JobEnded,
}

/// Readers and writers need an `io::Error`. Its kind tells staging whether to try again.
impl From<CallError> for io::Error {
    fn from(error: CallError) -> Self {
        let kind = match error {
            CallError::HostTask(TaskFailure { is_transient: true, .. }) => ErrorKind::ResourceBusy,
            CallError::JobEnded => ErrorKind::ConnectionAborted,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

type Reply = Result<Bytes, CallFailure>;
pub(crate) type Orders = mpsc::UnboundedReceiver<AgentToWorker>;

/// A worker's tasks send through this. It outlasts any one connection.
#[derive(Clone)]
pub(crate) struct Uplink {
    reports: mpsc::UnboundedSender<Option<NodeReport>>,
    /// Bounded, so that repeats do not pile up while nobody reads.
    calls: mpsc::Sender<NodeReport>,
    open: Arc<OpenCalls>,
}

/// The other end of an `Uplink`, which moves its messages over connections.
pub(crate) struct LinkDriver {
    reports: mpsc::UnboundedReceiver<Option<NodeReport>>,
    calls: mpsc::Receiver<NodeReport>,
    /// Sent again on a new connection, since the old one may have lost it.
    latest: Option<NodeReport>,
    orders: mpsc::UnboundedSender<AgentToWorker>,
    open: Arc<OpenCalls>,
}

#[derive(Default)]
struct OpenCalls {
    callers: Mutex<HashMap<u64, mpsc::Sender<Reply>>>,
    reconnected: Notify,
}

pub(crate) fn new() -> (Uplink, Orders, LinkDriver) {
    let (reports, queued_reports) = mpsc::unbounded_channel();
    let (calls, queued_calls) = mpsc::channel(1);
    let (orders, received_orders) = mpsc::unbounded_channel();
    let open = Arc::<OpenCalls>::default();
    let uplink = Uplink { reports, calls, open: open.clone() };
    let driver =
        LinkDriver { reports: queued_reports, calls: queued_calls, latest: None, orders, open };
    (uplink, received_orders, driver)
}

/// Takes the socket that is standard input, so that no child inherits it.
pub(crate) fn take_stdin() -> Result<UnixStream, Cannot> {
    let take = || {
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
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

    /// Ends `LinkDriver::run` once the reports so far have been written.
    pub(crate) fn hang_up(&self) {
        let _ = self.reports.send(None);
    }

    /// Repeats the request until the master replies.
    pub(crate) async fn call(&self, request: Call) -> Result<Bytes, CallError> {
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
            Some(reply) = replies.recv() => Ok(reply?),
            () = repeat => Err(CallError::LinkClosed),
        }
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: Call) -> Result<T, CallError> {
        Ok(unpack(&self.call(request).await?)?)
    }

    pub(crate) async fn host_task(&self, task: HostTask) -> Result<Bytes, CallError> {
        Ok(self.ask::<HostTaskResult>(Call::HostTask(task)).await??)
    }
}

impl LinkDriver {
    pub(crate) async fn run(
        &mut self,
        connection: UnixStream,
        introduction: Option<&WorkerToAgent>,
    ) {
        let (mut sink, mut incoming) = link::<_, AgentToWorker, WorkerToAgent>(connection).split();
        self.open.reconnected.notify_waiters();
        let read = async {
            while let Some(Ok(message)) = incoming.next().await {
                if let AgentToWorker::Order(NodeOrder::Reply { call, result }) = message {
                    if let Some(caller) = lock(&self.open.callers).remove(&call) {
                        let _ = caller.try_send(result);
                    }
                } else {
                    let _ = self.orders.send(message);
                }
            }
        };
        let write = async {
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
                        None => return Ok::<_, FrameError>(()),
                    },
                    Some(call) = self.calls.recv() => call,
                };
                sink.send(WorkerToAgent::Report(report)).await?;
            }
        };
        // Reading goes on after a failed write, since the agent's last message may be `Dismiss`.
        tokio::select! {
            () = read => {}
            Ok(()) = write => {}
        }
    }
}
