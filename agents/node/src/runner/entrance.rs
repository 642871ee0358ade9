//! Receives a job's commands on one of its nodes: from the other nodes, and in a guest from the host.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{FutureExt, StreamExt};
use nix::sys::stat::{Mode, umask};
use tempfile::TempDir;
use tokio::net::{TcpStream, UnixListener};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::JoinSet;
use topcluster_protocol::node::{Call, Launch, ShareReply, SharedPath};
use topcluster_protocol::staging::{GuestEntrance, HostTask};

use super::error::JobError;
use super::lasting::Lasting;
use super::node::Node;
use super::{environment, signals};
use crate::additions::Additions;
use crate::error::Doing;
use crate::limits::Limits;
use crate::remote::{self, Caller, Connection, Frame, Run, Session, StreamFiles};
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
    pub(super) is_first: bool,
    pub(super) offers: Offers,
    pub(super) lasting: Mutex<Option<Lasting>>,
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

    /// Serves the keeper of each allocation that this guest comes to.
    pub(super) async fn attend(self: Arc<Self>, listener: UnixListener, mut here: GuestEntrance) {
        let mut moves = self.node.moved.subscribe();
        loop {
            let moved = moves.borrow_and_update().clone();
            if let Some(launch) = moved {
                here.address = launch.entrance.unwrap_or(here.address);
                // The job knows its VMs by their first names.
                here.peers
                    .iter_mut()
                    .zip(&launch.peers)
                    .for_each(|(old, new)| old.host.clone_from(&new.host));
                // These were the last keeper's.
                self.offers.has_come.notified().now_or_never();
                let _ = self.offers.waiting.lock().await.try_recv();
                if let Err(error) = self.publish(&launch, here.clone()).await {
                    crate::error::warn(error);
                }
            }
            tokio::select! {
            () = self.serve_stand_ins(&listener, here.clone()) => return,
            _ = moves.changed() => {}
            }
        }
    }

    /// Each host serves the ports of its first VM. On bare metal they are the host's already.
    pub(super) async fn publish(
        &self,
        launch: &Launch,
        here: GuestEntrance,
    ) -> Result<(), JobError> {
        let (node, Launch { rank, peers, payload, .. }) = (&self.node, launch);
        let host = peers.get(*rank as usize).map(|here| &here.host);
        let is_first = peers.iter().position(|it| Some(&it.host) == host) == Some(*rank as usize);
        if node.is_guest() && is_first && !payload.setup.publish.is_empty() {
            let task = HostTask::Publish(here.into(), payload.setup.publish.clone());
            node.unless_ended(node.uplink.host_task(task)).await.map_err(JobError::NotPublished)?;
        }
        Ok(())
    }

    /// Tells the keeper how to enter this guest, and joins each stand-in to the keeper.
    async fn serve_stand_ins(&self, listener: &UnixListener, here: GuestEntrance) {
        tokio::select! { _ = self.node.uplink.host_task(HostTask::Connect(Box::new(here))) => {}
            () = self.offers.has_come.notified() => {}
        }
        let mut pairs = JoinSet::new();
        loop {
            let mut stand_in = visit::accept(listener).await;
            let Some(mut keeper) = self.offers.waiting.lock().await.recv().await else { return };
            while pairs.try_join_next().is_some() {}
            pairs.spawn(
                async move { tokio::io::copy_bidirectional(&mut stand_in, &mut keeper).await },
            );
        }
    }

    async fn prepare(&self, run: &mut Run) -> Result<(Command, Option<TempDir>), JobError> {
        let script = run.place_script(&self.private).doing("write the script")?;
        let (program, arguments) = run.words.split_first().ok_or(JobError::Ended)?;
        let mut command = match &run.caller {
            Some(caller) => self.command_for(caller, program).await?,
            None => self.context.command(program),
        };
        command.args(arguments);
        Ok((command, script))
    }

    /// Starts a resumable job's script, unless an earlier allocation has.
    async fn lasting(&self, run: &mut Run, files: &StreamFiles) -> Result<Lasting, JobError> {
        let mut known = self.lasting.lock().await;
        let has_moved = self.node.moved.borrow().is_some();
        match &*known {
            Some(lasting) => Ok(lasting.clone()),
            None if has_moved && !self.is_first => Err(JobError::ScriptElsewhere),
            None => Ok(known
                .insert(Lasting::start(&self.node, self.prepare(run).await?, files).await?)
                .clone()),
        }
    }

    async fn run(&self, session: Session, mut run: Run) {
        if let Some(files) = run.files.take() {
            return match self.lasting(&mut run, &files).await {
                Ok(it) => {
                    remote::watch(session, it.pid, it.exit(), || self.advice_after(true)).await
                }
                Err(error) => remote::refuse(session, error, 1).await,
            };
        }
        let (command, script) = match self.prepare(&mut run).await {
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
