//! The agent's subcommands.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use topcluster_model::TASK_VARIABLE;

use crate::error::{tell, warn};
use crate::exec::{Exec, split_interpreter_line};
use crate::measure::Measurement;
use crate::own_command::OwnCommand;
use crate::{
    admin_shell, exec, guest, install, own_image, remote, router, runner, service, share, stand_in,
};

/// TopCluster's node agent. The scheduler and the other agents start it.
#[derive(Parser)]
#[command(name = "topcluster-node", version, no_binary_name = true)]
enum Command {
    /// Keep this host's part of an allocation, and run the job here if told to
    Keep(runner::Keep),
    /// Run a command of the scheduler's job on the node that suits it
    Exec(Box<Exec>),
    /// Run a job for the guest agent
    Runner {
        /// The link to the guest agent is standard input
        #[arg(long)]
        on_stdin: bool,
        /// Wait there to be told whose job it is
        #[arg(long)]
        spare: bool,
    },
    /// Run a command on another node of the job
    Rsh(remote::Rsh),
    /// Run a service's components on this node
    Supervise(service::Supervise),
    /// Install one application for the agent on standard input
    Install,
    /// Serve an admin's shell for the agent on standard input
    AdminShell,
    /// Remove an installed application
    Uninstall {
        /// The directory under which applications are installed
        #[arg(long)]
        root: PathBuf,
        digest: String,
    },
    /// Serve directories to a guest, which connects to the socket on standard input
    Share(share::Share),
    /// Route the frames of a guest, whose tap device is standard input
    Route(router::Route),
    /// Write this guest's system to a file, as an OCI archive
    SaveImage { file: PathBuf },
    /// Measure this node's speeds, for `topcluster bench`
    Measure(Measurement),
    /// Serve the host from inside a VM
    Guest,
}

/// Runs the program of its own, which may have been started as a stand-in or by the plug-in.
pub fn main_as(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let mut arguments = Vec::from_iter(arguments);
    let program = std::env::var_os(TASK_VARIABLE);
    if program.is_some() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::remove_var(TASK_VARIABLE) };
    } else {
        arguments = split_interpreter_line(arguments);
    }
    let mut arguments = arguments.into_iter();
    let invoked_as = PathBuf::from(arguments.next().unwrap_or_default());
    let name = invoked_as.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if stand_in::is_stand_in(name) {
        let failure = if name == "ssh" { remote::FAILURE } else { 1 };
        let run = async {
            let outcome = stand_in::run(name, arguments.collect()).await;
            Ok::<_, Infallible>(outcome.inspect_err(|error| tell(error)).unwrap_or(failure))
        };
        return block_on(run, failure).into();
    }
    let own_command = vec![std::env::current_exe().unwrap_or(invoked_as).into()];
    // The plug-in has had Slurm start this process in the place of that program.
    let exec = program.into_iter().flat_map(|program| ["exec".into(), "--".into(), program]);
    main(exec.chain(arguments), own_command)
}

pub fn run_exec(options: Exec, own_command: Vec<OsString>) -> ExitCode {
    ExitCode::from(match options.check {
        true => block_on(exec::check(options), 0),
        false => block_on(exec::exec(options, OwnCommand(own_command)), 1),
    })
}

/// Runs the agent. `arguments` come without the program's name, and `own_command` is what starts
/// this agent again.
pub fn main(arguments: impl IntoIterator<Item = OsString>, own_command: Vec<OsString>) -> ExitCode {
    let command = Command::parse_from(arguments);
    let agent = OwnCommand(own_command);
    ExitCode::from(match command {
        Command::Keep(keep) => block_on(runner::keep(keep, agent), 1),
        Command::Exec(options) => return run_exec(*options, agent.0),
        Command::Runner { on_stdin, spare } => {
            let run = async {
                if spare {
                    guest::await_owner()?;
                }
                runner::in_guest(on_stdin, agent).await
            };
            block_on(run, 1)
        }
        Command::Rsh(rsh) => block_on(remote::rsh(rsh), remote::FAILURE),
        Command::Supervise(options) => block_on(service::supervise(options), 1),
        Command::Install => block_on(install::work(), 1),
        Command::AdminShell => block_on(admin_shell::work(), 1),
        Command::Uninstall { root, digest } => status(install::uninstall(&root, &digest), 1),
        Command::Share(share) => status(share.serve(), 1),
        Command::Route(route) => block_on(route.serve(), 1),
        Command::SaveImage { file } => {
            let saved = own_image::save(&file);
            saved.as_ref().map_or_else(tell, tell);
            saved.is_err().into()
        }
        Command::Measure(measurement) => status(measurement.run(), 1),
        Command::Guest => block_on(guest::serve(agent), 1),
    })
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
