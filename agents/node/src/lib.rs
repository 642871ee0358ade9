//! The node agent: keeps holds, installs applications and runs payloads.
//!
//! It is linked statically and copied into guests, so nothing here may look up a user or a host
//! through NSS.

mod backlog;
mod guest;
mod install;
mod leaving;
mod limits;
mod log;
mod overflow;
mod processes;
mod remote;
mod runner;
mod service;
mod share;
mod steps;
mod terminal;
mod uplink;
mod visit;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

pub use crate::limits::own_limits;

/// TopCluster's node agent. The scheduler and the other agents start it.
#[derive(Parser)]
#[command(name = "topcluster-node", version, no_binary_name = true)]
enum Command {
    /// Keep this host's part of a hold, and run the job here if told to
    Keep(runner::Keep),
    /// Run a job for the guest agent
    Runner {
        /// The link to the guest agent is standard input
        #[arg(long)]
        on_stdin: bool,
    },
    /// Run a command on another node of the job
    Rsh(remote::Rsh),
    /// Run a service's components on this node
    Supervise(service::Supervise),
    /// Install one application for the agent on standard input
    Install,
    /// Serve an admin's shell for the agent on standard input
    Visit,
    /// Remove an installed application
    Uninstall {
        /// The directory under which applications are installed
        #[arg(long)]
        root: PathBuf,
        digest: String,
    },
    /// Serve directories to a guest, which connects to the socket on standard input
    Share(share::Share),
    /// Serve the host from inside a VM
    Guest,
}

/// Runs the agent. `arguments` come without the program's name, and `own_command` is what starts
/// this agent again.
pub fn main(arguments: impl IntoIterator<Item = OsString>, own_command: Vec<OsString>) -> ExitCode {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(error) => error.exit(),
    };
    let agent = OwnCommand(own_command);
    ExitCode::from(match command {
        Command::Keep(keep) => block_on(runner::keep(keep, agent), 1),
        Command::Runner { on_stdin } => block_on(runner::in_guest(on_stdin, agent), 1),
        Command::Rsh(rsh) => block_on(remote::rsh(rsh), remote::FAILURE),
        Command::Supervise(options) => block_on(service::supervise(options), 1),
        Command::Install => block_on(install::work(), 1),
        Command::Visit => block_on(visit::work(), 1),
        Command::Uninstall { root, digest } => status(install::uninstall(&root, &digest), 1),
        Command::Share(share) => status(share.serve(), 1),
        Command::Guest => block_on(guest::serve(agent), 1),
    })
}

/// The words that start this agent, before its subcommand.
#[derive(Clone)]
struct OwnCommand(Vec<OsString>);

impl OwnCommand {
    fn with(&self, arguments: &[&str]) -> std::process::Command {
        let mut words = self.0.iter();
        let mut command = std::process::Command::new(words.next().cloned().unwrap_or_default());
        command.args(words).args(arguments);
        command
    }
}

fn block_on<E: Display>(work: impl Future<Output = Result<u8, E>>, failure: u8) -> u8 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map(|runtime| {
        let result = runtime.block_on(work);
        // A thread may be reading standard input, and that must not delay the exit.
        runtime.shutdown_background();
        status(result, failure)
    });
    status(result, failure)
}

fn status(result: Result<u8, impl Display>, failure: u8) -> u8 {
    result.unwrap_or_else(|error| {
        warn(error);
        failure
    })
}

/// Unlike `eprintln!`, survives a standard error that has been closed.
fn warn(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "topcluster-node: {message}");
}

/// A system call's failure, with what it was for.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
struct Cannot {
    action: String,
    cause: std::io::Error,
}

trait Doing<T> {
    /// Completes "cannot ...".
    fn doing(self, action: impl Display) -> Result<T, Cannot>;
}

impl<T, E: Into<std::io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T, Cannot> {
        self.map_err(|cause| Cannot { action: action.to_string(), cause: cause.into() })
    }
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
