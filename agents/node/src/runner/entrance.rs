//! Receives a job's commands on one of its nodes: from the other nodes, and in a guest from the host.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use nix::sys::stat::{Mode, umask};
use tokio::net::{TcpStream, UnixListener};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::JoinSet;
use topcluster_protocol::node::{Call, ShareReply, SharedPath};
use topcluster_protocol::staging::{GuestEntrance, HostTask};

use super::error::JobError;
use super::node::Node;
use super::{environment, signals};
use crate::additions::Additions;
use crate::error::Doing;
use crate::limits::Limits;
use crate::remote::{self, Caller, Connection, Frame, Run, Session};
use crate::share::is_shared;
use crate::steps::{ExecContext, locate_task};
use crate::visit;

pub(super) struct Entrance {
    pub(super) node: Arc<Node>,
    pub(super) context: Arc<ExecContext>,
    pub(super) additions: Additions,
    pub(super) private: PathBuf,
    pub(super) memory_advice: Option<String>,
    pub(super) oom_kills_told: AtomicU64,
    pub(super) address: IpAddr,
    pub(super) offers: Offers,
}

/// The connections that the keeper has opened for this guest to run the host's commands over. The
/// guest could not open one itself, since its network may be closed.
pub(super) struct Offers {
    sender: mpsc::Sender<TcpStream>,
    waiting: Mutex<mpsc::Receiver<TcpStream>>,
    has_come: Notify,
}

impl Default for Offers {
    fn default() -> Self {
        let (sender, waiting) = mpsc::channel(1);
        Self { sender, waiting: Mutex::new(waiting), has_come: Notify::new() }
    }
}

impl Entrance {
    pub(super) async fn receive(self: Arc<Self>, mut connection: Connection) {
        match connection.next().await {
            Some(Ok(Frame::Run(run))) => self.run(Session::new(connection), *run).await,
            Some(Ok(Frame::Offer)) => {
                self.offers.has_come.notify_one();
                let _ = self.offers.sender.send(connection.into_inner()).await;
            }
            Some(Ok(Frame::Conclude(exit))) => self.node.conclude(exit),
            Some(Ok(Frame::Forward { port, is_local })) => {
                let _ = remote::forward(connection, self.address, port, is_local).await;
            }
            _ => {}
        }
    }

    /// Tells the keeper how to enter this guest, and joins each stand-in to the keeper.
    pub(super) async fn serve_stand_ins(
        self: Arc<Self>,
        listener: UnixListener,
        here: GuestEntrance,
    ) {
        tokio::select! {
            _ = self.node.uplink.host_task(HostTask::Connect(Box::new(here))) => {}
            () = self.offers.has_come.notified() => {}
        }
        let mut pairs = JoinSet::new();
        loop {
            let mut stand_in = visit::accept(&listener).await;
            let Some(mut keeper) = self.offers.waiting.lock().await.recv().await else { return };
            while pairs.try_join_next().is_some() {}
            pairs.spawn(
                async move { tokio::io::copy_bidirectional(&mut stand_in, &mut keeper).await },
            );
        }
    }

    async fn run(&self, session: Session, mut run: Run) {
        let prepared = async {
            let script = run.place_script(&self.private).doing("write the script")?;
            let (program, arguments) = run.words.split_first().ok_or(JobError::Ended)?;
            let mut command = match &run.caller {
                Some(caller) => self.command_for(caller, program).await?,
                None => self.context.command(program),
            };
            command.args(arguments);
            Ok::<_, JobError>((command, script))
        };
        let (command, script) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => return remote::refuse(session, error, 1).await,
        };
        let is_script = script.is_some();
        let aftermath = async |pid, was_terminated| {
            if is_script && was_terminated {
                signals::await_steps(pid, self.node.kill_wait()).await;
            }
            self.advice_after(is_script)
        };
        remote::serve(session, command, &run, &self.node.processes, aftermath).await;
    }

    /// A script tells of any kill in its job, and another command of those that are news.
    fn advice_after(&self, is_script: bool) -> Option<String> {
        let advice = self.memory_advice.as_ref()?;
        let kills = self.node.oom_kills();
        let told = self.oom_kills_told.swap(kills, Ordering::Relaxed);
        (kills > if is_script { 0 } else { told })
            .then(|| format!("a process was killed because the job ran out of memory; {advice}"))
    }

    async fn command_for(&self, caller: &Caller, program: &OsStr) -> Result<Command, JobError> {
        let directory = self.reach(caller).await?;
        let mut environment = caller.environment();
        self.additions.apply(&mut environment);
        environment::fit_to_guest(&mut environment);
        let program = match caller.is_task {
            true => locate_task(program, &environment, &directory),
            false => program.into(),
        };
        let context = ExecContext { directory, environment, limits: Limits::like(&caller.limits) };
        Ok(with_umask(context.command(program), caller.umask))
    }

    /// Makes the caller's directory lead to the same files here.
    async fn reach(&self, caller: &Caller) -> Result<PathBuf, JobError> {
        let directory = Path::new(&caller.directory);
        if !caller.is_hosts_directory {
            // Slurm too starts a task in /tmp if its node lacks the directory.
            return Ok(if directory.is_dir() { directory } else { Path::new("/tmp") }.into());
        }
        if directory.parent().is_some() && !is_shared(directory) {
            let path = SharedPath { path: OsString::from(directory), is_file: false };
            let refusals = self.node.uplink.ask::<ShareReply>(Call::Share(vec![path])).await;
            if let Some(refusal) = refusals.doing("get the working directory")?.pop().flatten() {
                return Err(JobError::NotShared(directory.into(), refusal));
            }
        }
        Ok(directory.into())
    }
}

pub(super) fn with_umask(mut command: Command, mask: u32) -> Command {
    let set = move || {
        umask(Mode::from_bits_truncate(mask));
        Ok(())
    };
    // SAFETY: `set` makes one system call.
    unsafe { command.pre_exec(set) };
    command
}
