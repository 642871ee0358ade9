//! Lets the installer, which blocks a thread of its own, reach the master through the runtime.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use topcluster_addl::{Package, Plan};
use topcluster_protocol::node::{CHUNK_BYTES, Call};

use crate::limits::Limits;
use crate::log::Spool;
use crate::uplink::Uplink;

pub(crate) type Environment = BTreeMap<OsString, OsString>;
/// A plan at a barrier, which goes on when this is answered.
pub(crate) type Arrival = oneshot::Sender<()>;

/// Where, and with which variables, a job's commands run.
pub(crate) struct Setting {
    pub(crate) directory: PathBuf,
    pub(crate) environment: Environment,
    pub(crate) limits: Limits,
}

impl Setting {
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment).current_dir(&self.directory);
        self.limits.impose_on(&mut command);
        command
    }
}

pub(crate) struct Surroundings {
    master: Master,
    log: Spool,
    /// Without this, barriers are passed at once.
    barriers: Option<mpsc::Sender<Arrival>>,
}

/// Once this is dropped, the thread waits for the master no longer and begins no other plan.
pub(crate) struct Permit {
    _held: watch::Sender<()>,
}

impl Surroundings {
    pub(crate) fn new(
        uplink: Uplink,
        log: Spool,
        barriers: Option<mpsc::Sender<Arrival>>,
    ) -> (Self, Permit) {
        let (held, permit) = watch::channel(());
        let master = Master { runtime: Handle::current(), uplink, permit };
        (Self { master, log, barriers }, Permit { _held: held })
    }

    pub(crate) fn run(&mut self, plan: &Plan, setting: &Setting) -> Result<(), String> {
        self.master.permit.has_changed().map_err(|_| ended().to_string())?;
        let environment: Vec<_> = setting.environment.clone().into_iter().collect();
        topcluster_installer::run(plan, &setting.directory, &environment, self)
            .map_err(|error| error.to_string())
    }

    pub(crate) fn master(&self) -> Master {
        self.master.clone()
    }
}

impl topcluster_installer::Surroundings for Surroundings {
    fn fetch(&mut self, package: &Package, into: &mut File) -> io::Result<()> {
        let read = |offset| Call::ReadPackage { package: package.clone(), offset };
        io::copy(&mut self.master().download(read), into).map(drop)
    }

    fn barrier(&mut self) -> io::Result<()> {
        let Some(barriers) = &self.barriers else { return Ok(()) };
        let (arrival, passed) = oneshot::channel();
        barriers.blocking_send(arrival).map_err(|_| ended())?;
        passed.blocking_recv().map_err(|_| ended())
    }

    fn log(&mut self, data: &[u8]) {
        // A step that needs the full disk will say so itself.
        let _ = self.log.append(data);
    }
}

/// Calls that block.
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
                reply = self.uplink.call(request) => reply.map_err(io::Error::other),
                _ = self.permit.changed() => Err(ended()),
            }
        })
    }

    /// Reads what the master serves in chunks. `request` asks for the one at an offset.
    pub(crate) fn download(self, request: impl Fn(u64) -> Call) -> impl Read {
        Download { master: self, request, unread: Bytes::new(), next: Some(0) }
    }
}

struct Download<F> {
    master: Master,
    request: F,
    unread: Bytes,
    /// The next chunk's offset, unless the last has come.
    next: Option<u64>,
}

impl<F: Fn(u64) -> Call> Read for Download<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(offset) = self.next.filter(|_| self.unread.is_empty()) {
            self.unread = self.master.call((self.request)(offset))?;
            let length = self.unread.len();
            self.next = (length >= CHUNK_BYTES).then_some(offset + length as u64);
        }
        (&mut self.unread).reader().read(buffer)
    }
}

fn ended() -> io::Error {
    io::Error::other("the job was ended")
}
