//! One run of `topcluster-node install`. Dropping its task kills the worker's process group.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use topcluster_machine::FileError;
use topcluster_protocol::link;
use topcluster_protocol::node::{AgentToWorker, NodeOrder, NodeReport, WorkerToAgent};

use crate::cgroups::JobCgroups;
use crate::events::{Event, EventSender, KeeperKey};
use crate::prefix::Prefix;

/// How long a worker may outlive its result, and how long its socket may outlive the worker.
const LINGER: Duration = Duration::from_secs(2);
/// A scheduler that kills a job may reach the worker this much sooner than the keeper.
const KILL_SKEW: Duration = Duration::from_millis(300);

pub(crate) struct InstallWorker {
    pub(crate) key: KeeperKey,
    pub(crate) id: u64,
    pub(crate) digest: String,
    pub(crate) keeper: Option<Pid>,
    pub(crate) cpus: Option<CpuSet>,
    pub(crate) prefix: Arc<Prefix>,
    pub(crate) events: EventSender,
}

#[derive(Debug, thiserror::Error)]
enum SpawnError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Cgroup(#[from] FileError),
}

struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

impl InstallWorker {
    pub(crate) async fn run(self, orders: mpsc::Receiver<NodeOrder>) {
        let result = match self.spawn() {
            Ok((child, socket, cgroups)) => match self.supervise(child, socket, orders).await {
                NodeReport::InstallFailed { digest, reason, worker_died }
                    if cgroups.ran_out_of_memory() =>
                {
                    // Only the end of a long reason is shown.
                    let reason = format!("{reason}\nthe installation ran out of the job's memory");
                    NodeReport::InstallFailed { digest, reason, worker_died }
                }
                failure @ NodeReport::InstallFailed { .. } if !cgroups.is_empty() => {
                    sleep(KILL_SKEW).await;
                    failure
                }
                result => result,
            },
            Err(error) => self.failure(&format!("cannot be started: {error}")),
        };
        self.prefix.take_inventory().await;
        self.events.send_now(Event::InstallerEnded { key: self.key, worker: self.id, result });
    }

    fn spawn(&self) -> Result<(Child, UnixStream, JobCgroups), SpawnError> {
        let (socket, theirs) = std::os::unix::net::UnixStream::pair()?;
        let socket = socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket))?;
        let cgroups = JobCgroups::of(self.keeper)?;
        let child = self.prefix.node_agent("install").stdin(OwnedFd::from(theirs)).spawn()?;
        // The worker does nothing until it has its order, so it can still be confined.
        let id = child.id().ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let pid = Pid::from_raw(id.cast_signed());
        cgroups.admit(pid)?;
        if let Some(cpus) = &self.cpus {
            // Our own cpuset may exclude the keeper's processors.
            let _ = sched_setaffinity(pid, cpus);
        }
        Ok((child, socket, cgroups))
    }

    async fn supervise(
        &self,
        mut child: Child,
        socket: UnixStream,
        mut orders: mpsc::Receiver<NodeOrder>,
    ) -> NodeReport {
        let _group = child.id().map(|pid| ProcessGroup(Pid::from_raw(pid.cast_signed())));
        let (mut sink, mut reports) = link::<_, WorkerToAgent, AgentToWorker>(socket).split();
        let read = async {
            while let Some(Ok(WorkerToAgent::Report(report))) = reports.next().await {
                if let NodeReport::Installed { .. } | NodeReport::InstallFailed { .. } = report {
                    return Some(report);
                }
                let key = self.key.clone();
                self.events.send(Event::InstallerReport { key, worker: self.id, report }).await;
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
        NodeReport::InstallFailed { digest: self.digest.clone(), reason, worker_died: true }
    }
}
