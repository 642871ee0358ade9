//! A process of this program that does one thing as a job's owner, so that root touches none of the
//! owner's files.
//!
//! It starts as root, opens what it needs of the agent's, and then changes its user. The owner can
//! neither trace it nor get what it has open. Both ends write lines of JSON.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{ExitCode, ExitStatus, Stdio};

use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use topcluster_protocol::guest::Account;

/// The agent's end. Dropping it kills the worker.
pub(crate) struct Worker {
    child: Child,
    link: BufReader<tokio::net::UnixStream>,
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, vec![b'\n']].concat())
}

impl Worker {
    /// The worker does nothing until it has been told its order.
    pub(crate) fn start(command: &str, output: Stdio) -> io::Result<Self> {
        let (link, theirs) = tokio::net::UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        // The path of this program may lead to a later release by now.
        let mut worker = Command::new("/proc/self/exe");
        worker.arg0("topcluster-host").arg(command).env_clear().current_dir("/");
        let child =
            worker.stdin(OwnedFd::from(theirs)).stdout(output).kill_on_drop(true).spawn()?;
        Ok(Self { child, link: BufReader::new(link) })
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap_or_default().cast_signed())
    }

    pub(crate) async fn tell(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.link.write_all(&line(message)?).await
    }

    /// Gives the worker's status if it has ended instead.
    pub(crate) async fn hear<T: DeserializeOwned>(&mut self) -> io::Result<Result<T, ExitStatus>> {
        let mut line = String::new();
        match self.link.read_line(&mut line).await? {
            0 => self.child.wait().await.map(Err),
            _ => Ok(Ok(serde_json::from_str(&line)?)),
        }
    }
}

/// The worker's end.
pub(crate) struct Agent(io::BufReader<UnixStream>);

pub(crate) fn run(work: fn(Agent) -> io::Result<()>) -> ExitCode {
    let link = io::stdin().as_fd().try_clone_to_owned();
    match link.and_then(|link| work(Agent(io::BufReader::new(link.into())))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("topcluster-host: a worker has failed: {error}");
            ExitCode::FAILURE
        }
    }
}

impl Agent {
    pub(crate) fn hear<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    pub(crate) fn tell(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all(&line(message)?)
    }

    /// The agent must have nothing more to tell.
    pub(crate) fn exit_when_gone(&self) -> io::Result<()> {
        let mut link = self.0.get_ref().try_clone()?;
        let watch = move || {
            let _ = io::copy(&mut link, &mut io::sink());
            std::process::exit(1)
        };
        std::thread::Builder::new().spawn(watch).map(drop)
    }
}

/// A program of the owner's, such as a credential helper, must inherit none of our streams.
pub(crate) fn turn_into(owner: &Account) -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&nothing).and(dup2_stdout(&nothing))?;
    owner.assume()?;
    Ok(dup2_stderr(&nothing)?)
}
