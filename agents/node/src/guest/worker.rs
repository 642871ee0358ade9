//! The guest agent's children, and its links to runners and install workers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use futures_util::{SinkExt, StreamExt};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{self, Gid};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use topcluster_protocol::link;
use topcluster_protocol::node::{AgentToWorker, NodeOrder, NodeReport, WorkerToAgent};

use super::account::Owner;
use crate::steps::{DEFAULT_PATH, ROOT_PATH};

/// Makes a command run as the owner, or else as root, with nothing of the agent's: no variable,
/// no session and no shield from the OOM killer.
pub(super) fn child(mut command: Command, owner: Option<&Owner>) -> tokio::process::Command {
    command.env_clear().current_dir("/");
    match owner {
        Some(owner) => command
            .envs([("PATH", DEFAULT_PATH), ("SHELL", owner.shell)])
            .envs([("USER", &owner.name), ("LOGNAME", &owner.name)])
            .env("HOME", &owner.home),
        None => command.envs([("PATH", ROOT_PATH), ("USER", "root"), ("HOME", "/root")]),
    };
    if let Some(owner) = owner.filter(|owner| owner.is_root) {
        command.env("SUDO_USER", &owner.name);
        command.envs(
            [("SUDO_UID", owner.uid), ("SUDO_GID", owner.gid)]
                .map(|(name, id)| (name, id.to_string())),
        );
    }
    let ids = owner.filter(|owner| !owner.is_root).map(|owner| {
        (owner.uid, owner.gid, owner.groups.iter().copied().map(Gid::from).collect::<Vec<_>>())
    });
    let detach = move || {
        unistd::setsid()?;
        unistd::write(open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY, Mode::empty())?, b"0")?;
        crate::limits::lift_hard_limits()?;
        if let Some((uid, gid, groups)) = &ids {
            unistd::setgroups(groups)?;
            unistd::setgid((*gid).into())?;
            unistd::setuid((*uid).into())?;
        }
        Ok(())
    };
    // SAFETY: `detach` makes system calls only, and neither allocates nor locks.
    unsafe { command.pre_exec(detach) };
    command.into()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct WorkerId(u64);

pub(super) enum Event {
    Report(WorkerId, NodeReport),
    /// The status is known only if the worker was our child.
    Gone(WorkerId, Option<ExitStatus>),
    /// The host has been told that the guest is bound.
    Bound,
    Enrolled(NodeReport),
    Reply(NodeOrder),
}

/// Dropping a worker closes its link, which makes the process exit.
pub(super) struct Worker {
    pub(super) id: WorkerId,
    orders: mpsc::UnboundedSender<NodeOrder>,
}

impl Worker {
    pub(super) fn send(&self, order: NodeOrder) {
        let _ = self.orders.send(order);
    }
}

/// The tasks of one tenancy, which end with it.
pub(super) struct Workers {
    tasks: JoinSet<()>,
    sender: mpsc::Sender<Event>,
    pub(super) events: mpsc::Receiver<Event>,
    count: u64,
}

impl Workers {
    pub(super) fn new() -> Self {
        let (sender, events) = mpsc::channel(4);
        Self { tasks: JoinSet::new(), sender, events, count: 0 }
    }

    pub(super) fn background(&mut self, work: impl Future<Output = Event> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        let sender = self.sender.clone();
        self.tasks.spawn(async move {
            let _ = sender.send(work.await).await;
        });
    }

    pub(super) fn start(&mut self, mut command: tokio::process::Command) -> io::Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = command.stdin(OwnedFd::from(theirs.into_std()?)).spawn()?;
        Ok(self.connect(ours, Some(child)))
    }

    pub(super) fn connect(&mut self, connection: UnixStream, child: Option<Child>) -> Worker {
        self.count += 1;
        let id = WorkerId(self.count);
        let (orders, queued) = mpsc::unbounded_channel();
        let events = self.sender.clone();
        self.background(async move {
            relay(connection, id, queued, events).await;
            let Some(mut child) = child else { return Event::Gone(id, None) };
            Event::Gone(id, child.wait().await.ok())
        });
        Worker { id, orders }
    }
}

async fn relay(
    connection: UnixStream,
    id: WorkerId,
    mut orders: mpsc::UnboundedReceiver<NodeOrder>,
    events: mpsc::Sender<Event>,
) {
    let (mut sink, mut reports) = link::<_, WorkerToAgent, AgentToWorker>(connection).split();
    let write = async {
        while let Some(order) = orders.recv().await {
            // A worker that has gone may have left reports to be read.
            let _ = sink.send(AgentToWorker::Order(order)).await;
        }
    };
    let read = async {
        while let Some(Ok(WorkerToAgent::Report(report))) = reports.next().await {
            let _ = events.send(Event::Report(id, report)).await;
        }
    };
    tokio::select! {
        () = write => {}
        () = read => {}
    }
}
