//! The guest agent's children, and its links to runners and install workers.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use futures_util::{SinkExt, StreamExt};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use topcluster_protocol::link;
use topcluster_protocol::node::{AgentToWorker, NodeOrder, NodeReport, WorkerToAgent};

use super::account::Owner;
use crate::steps::{DEFAULT_PATH, ROOT_PATH};

/// What a process of the owner's, or else of root's, starts with.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) variables: Vec<(String, OsString)>,
    /// The user, the group and the other groups, unless they are root's.
    ids: Option<(u32, u32, Vec<u32>)>,
}

impl Identity {
    pub(super) fn of(owner: Option<&Owner>) -> Self {
        let mut variables: Vec<(&str, OsString)> = match owner {
            Some(Owner { name, home, shell, .. }) => vec![
                ("PATH", DEFAULT_PATH.into()),
                ("SHELL", shell.into()),
                ("USER", name.into()),
                ("LOGNAME", name.into()),
                ("HOME", home.into()),
            ],
            None => {
                vec![("PATH", ROOT_PATH.into()), ("USER", "root".into()), ("HOME", "/root".into())]
            }
        };
        if let Some(Owner { name, uid, gid, .. }) = owner.filter(|owner| owner.is_root) {
            let id = |id: &u32| id.to_string().into();
            variables.extend([
                ("SUDO_USER", name.into()),
                ("SUDO_UID", id(uid)),
                ("SUDO_GID", id(gid)),
            ]);
        }
        Self {
            variables: variables.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            ids: owner.filter(|it| !it.is_root).map(|it| (it.uid, it.gid, it.groups.clone())),
        }
    }

    /// It only makes system calls, and may run between `fork` and `exec`.
    pub(super) fn assume(&self) -> nix::Result<()> {
        let Some((uid, gid, groups)) = &self.ids else { return Ok(()) };
        // SAFETY: the call reads as many ids as it is told that there are.
        Errno::result(unsafe { libc::setgroups(groups.len(), groups.as_ptr()) })?;
        unistd::setgid((*gid).into())?;
        unistd::setuid((*uid).into())
    }
}

/// Makes a command run as the owner, or else as root, with nothing of the agent's: no variable,
/// no session and no shield from the OOM killer.
pub(super) fn child(mut command: Command, owner: Option<&Owner>) -> tokio::process::Command {
    let identity = Identity::of(owner);
    command.env_clear().envs(identity.variables.clone()).current_dir("/");
    let detach = move || {
        unistd::setsid()?;
        unistd::write(open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY, Mode::empty())?, b"0")?;
        crate::limits::lift_hard_limits()?;
        Ok(identity.assume()?)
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
