//! One run of `topcluster-node install`. Dropping its task kills the worker's process group.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use nix::sched::CpuSet;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use topcluster_protocol::link;
use topcluster_protocol::node::{AgentToWorker, NodeOrder, NodeReport, WorkerToAgent};

use crate::events::{Event, KeeperKey, Source};
use crate::prefix::Prefix;

/// How long a worker may outlive its result, and its socket the worker.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) struct InstallWorker {
    pub(crate) key: KeeperKey,
    pub(crate) id: u64,
    pub(crate) digest: String,
    pub(crate) cpus: Option<CpuSet>,
    pub(crate) prefix: Prefix,
    pub(crate) events: Source,
}

struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            // It fails only if nothing is left.
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}

impl InstallWorker {
    /// `orders` begins with the `Install`.
    pub(crate) async fn run(self, orders: mpsc::Receiver<NodeOrder>) {
        let result = match self.spawn() {
            Ok((child, socket)) => self.supervise(child, socket, orders).await,
            Err(error) => self.failure(&format!("cannot be started: {error}")),
        };
        self.prefix.take_inventory().await;
        self.events.send_now(Event::InstallerEnded { key: self.key, worker: self.id, result });
    }

    fn spawn(&self) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let mut command = self.prefix.node_agent("install", self.cpus);
        Ok((command.stdin(OwnedFd::from(theirs)).spawn()?, socket))
    }

    async fn supervise(
        &self,
        mut child: Child,
        socket: UnixStream,
        mut orders: mpsc::Receiver<NodeOrder>,
    ) -> NodeReport {
        let _group = ProcessGroup(child.id().map(|pid| Pid::from_raw(pid.cast_signed())));
        let (mut sink, mut reports) = link::<_, WorkerToAgent, AgentToWorker>(socket).split();
        let read = async {
            while let Some(Ok(WorkerToAgent::Report(report))) = reports.next().await {
                if let NodeReport::Installed { .. } | NodeReport::InstallFailed { .. } = report {
                    return Some(report);
                }
                let key = self.key.clone();
                self.events.send(Event::InstallerSaid { key, worker: self.id, report }).await;
            }
            None
        };
        let write = async {
            while let Some(order) = orders.recv().await {
                let _ = sink.send(AgentToWorker::Order(order)).await;
            }
        };
        // A child of the worker may keep the socket open.
        let died = async {
            let _ = child.wait().await;
            sleep(LINGER).await;
        };
        let result = tokio::select! {
            result = read => result,
            () = write => None,
            () = died => None,
        };
        drop((sink, reports));
        let status = timeout(LINGER, child.wait()).await;
        result.unwrap_or_else(|| match status {
            Ok(Ok(status)) => self.failure(&format!("ended without a result ({status})")),
            _ => self.failure("stopped answering"),
        })
    }

    fn failure(&self, what: &str) -> NodeReport {
        let reason = format!("the install worker {what}");
        NodeReport::InstallFailed { digest: self.digest.clone(), reason }
    }
}
