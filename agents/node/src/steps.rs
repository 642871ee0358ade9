//! Lets the installer, which blocks a thread of its own, reach the master through the runtime.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use topcluster_addl::{Package, Plan};
use topcluster_protocol::node::{CHUNK_BYTES, Call};

use crate::chunks::pieces;
use crate::limits::Limits;
use crate::log::Spool;
use crate::uplink::{CallError, Uplink};

pub(crate) const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
pub(crate) const ROOT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(crate) type Environment = BTreeMap<OsString, OsString>;
/// Sent by a plan that has reached a barrier. The plan goes on when this is answered.
pub(crate) type Arrival = oneshot::Sender<()>;

pub(crate) struct ExecContext {
    pub(crate) directory: PathBuf,
    pub(crate) environment: Environment,
    pub(crate) limits: Limits,
}

impl ExecContext {
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment).current_dir(&self.directory);
        self.limits.impose_on(&mut command);
        command
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error(transparent)]
    Step(#[from] topcluster_installer::InstallError),
    #[error(transparent)]
    Panic(#[from] tokio::task::JoinError),
    #[error("the job was ended")]
    JobEnded,
}

pub(crate) struct Surroundings {
    pub(crate) master: Master,
    log: Spool,
    /// Without this, barriers are passed at once.
    barriers: Option<mpsc::Sender<Arrival>>,
}

/// Once this is dropped, the thread waits for the master no longer and begins no other plan.
pub(crate) type Permit = watch::Sender<()>;

impl Surroundings {
    pub(crate) fn new(
        uplink: Uplink,
        log: Spool,
        barriers: Option<mpsc::Sender<Arrival>>,
    ) -> (Self, Permit) {
        let (granted, permit) = watch::channel(());
        let master = Master { runtime: Handle::current(), uplink, permit };
        (Self { master, log, barriers }, granted)
    }

    pub(crate) fn run(&mut self, plan: &Plan, context: &ExecContext) -> Result<(), PlanError> {
        self.master.permit.has_changed().map_err(|_| PlanError::JobEnded)?;
        let environment: Vec<_> = context.environment.clone().into_iter().collect();
        Ok(topcluster_installer::run(plan, &context.directory, &environment, self)?)
    }
}

impl topcluster_installer::Surroundings for Surroundings {
    fn fetch(&mut self, package: &Package, into: &mut File) -> io::Result<()> {
        let read = |offset| Call::ReadPackage { package: package.clone(), offset };
        io::copy(&mut self.master.clone().download(read), into).map(drop)
    }

    fn barrier(&mut self) -> io::Result<()> {
        let Some(barriers) = &self.barriers else { return Ok(()) };
        let (arrival, passed) = oneshot::channel();
        barriers.blocking_send(arrival).map_err(|_| CallError::JobEnded)?;
        Ok(passed.blocking_recv().map_err(|_| CallError::JobEnded)?)
    }

    fn log(&mut self, data: &[u8]) {
        // If the disk is full, a step that needs it will report that itself.
        let _ = self.log.append(data);
    }
}

#[derive(Clone)]
pub(crate) struct Master {
    runtime: Handle,
    uplink: Uplink,
    permit: watch::Receiver<()>,
}

impl Master {
    pub(crate) fn call(&mut self, request: Call) -> io::Result<Bytes> {
        self.runtime.block_on(async {
            tokio::select! {
                reply = self.uplink.call(request) => Ok(reply?),
                _ = self.permit.changed() => Err(CallError::JobEnded.into()),
            }
        })
    }

    /// Reads what the master serves in chunks. `request` makes the call for an offset.
    pub(crate) fn download(mut self, request: impl Fn(u64) -> Call) -> impl Read {
        let mut has_ended = false;
        pieces(move |offset| {
            let chunk = if has_ended { Bytes::new() } else { self.call(request(offset))? };
            has_ended = chunk.len() < CHUNK_BYTES;
            Ok(chunk)
        })
    }
}

/// Slurm also looks for a task's program in the working directory.
pub(crate) fn locate_task(
    program: &OsStr,
    environment: &Environment,
    directory: &Path,
) -> OsString {
    let path = environment.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let is_only_here = !program.as_encoded_bytes().contains(&b'/')
        && directory.join(program).is_file()
        && !std::env::split_paths(&path).any(|it| it.join(program).is_file());
    if is_only_here { directory.join(program).into() } else { program.into() }
}
