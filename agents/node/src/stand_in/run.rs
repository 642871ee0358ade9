//! A stand-in's process.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use topcluster_protocol::link;

use super::arguments::{HOST_COMMANDS, operand, wrapped_command};
use super::links::{OWN_COMMANDS, images_own};
use super::module::{self, NoModule};
use super::step::{self, StepError};
use super::sudo::{self, NeedsSudo};
use super::{entrypoint, turns};
use crate::additions::software_in;
use crate::error::{Cannot, Doing};
use crate::own_image::systemd::{self, NoSystemd};
use crate::relayed_signals::{RelayedSignals, end_like};
use crate::remote::{self, Attachment, Caller, PEERS_FILE, Rsh, RshError, Run, Session};
use crate::share::is_shared;
use crate::steps::Environment;
use crate::{own_image, visit};

/// The abstract socket of the guest's runner.
pub(crate) const SOCKET: &str = "topcluster-commands";
/// Slurm's default for `max_script_size`.
const MAX_SCRIPT_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StandInError {
    #[error("a script that is submitted from a VM may have at most 4 MiB")]
    LargeScript,
    #[error("the connection to the VM's host was lost")]
    Lost,
    #[error("the image has neither an Entrypoint nor a Cmd, so name a command")]
    NoEntrypoint,
    #[error(transparent)]
    Sudo(#[from] NeedsSudo),
    #[error(transparent)]
    Systemd(#[from] NoSystemd),
    #[error(transparent)]
    Module(#[from] NoModule),
    #[error(transparent)]
    Rsh(#[from] RshError),
    #[error(transparent)]
    Step(#[from] StepError),
    #[error(transparent)]
    System(#[from] Cannot),
}

pub(crate) fn is_stand_in(name: &str) -> bool {
    OWN_COMMANDS.contains(&name) || HOST_COMMANDS.iter().any(|(_, names)| names.contains(&name))
}

pub(crate) async fn run(name: &str, arguments: Vec<OsString>) -> Result<u8, StandInError> {
    let environment = Environment::from_iter(std::env::vars_os());
    match name {
        "module" | "ml" => {
            let words = Vec::from_iter(arguments.iter().map(|it| it.to_string_lossy().into()));
            Ok(module::run(name == "ml", &words, &software_in(&environment))?)
        }
        "sudo" => {
            let shell = std::env::var_os("SHELL").unwrap_or("/bin/sh".into());
            match images_own(name) {
                Some(own) => Err(turn_into(Command::new(own).args(arguments))),
                None => {
                    sudo::command(arguments, shell)?.map_or(Ok(0), |mut it| Err(turn_into(&mut it)))
                }
            }
        }
        "entrypoint" => {
            let config = own_image::config().doing("read the image's configuration")?;
            if systemd::is_command_of(&config)
                && software_in(&environment).root
                && arguments.is_empty()
            {
                // It is running, and its services are the job until the job is ended.
                return std::future::pending().await;
            }
            let words = entrypoint::words(config, arguments);
            let (program, arguments) = words.split_first().ok_or(StandInError::NoEntrypoint)?;
            Err(turn_into(Command::new(program).args(arguments)))
        }
        systemd::COMMAND => Ok(systemd::start().map(|()| 0)?),
        "ssh" => ssh(arguments, &environment).await,
        "srun" | "pbsdsh" if step::is_inside(&environment) => {
            Ok(step::run(name, arguments, environment).await?)
        }
        _ => on_host([vec![name.into()], arguments].concat(), &environment).await,
    }
}

/// Returns only if the command cannot be run.
fn turn_into(command: &mut Command) -> StandInError {
    let action = format!("run `{}`", command.get_program().display());
    let Err(error) = Err::<Infallible, _>(command.exec()).doing(action);
    error.into()
}

/// Any other machine is left to the image's own `ssh`, if it has one.
async fn ssh(words: Vec<OsString>, environment: &Environment) -> Result<u8, StandInError> {
    let value = |name| environment.get(OsStr::new(name)).cloned().unwrap_or_default();
    let peers = Path::new(&value("TOPCLUSTER_RSH")).with_file_name(PEERS_FILE);
    let outcome = remote::rsh(Rsh { peers, words: words.clone(), uses_own_shell: true }).await;
    if let Err(RshError::Usage | RshError::NotAPeer { .. } | RshError::System(_)) = outcome
        && let Some(real) = images_own("ssh")
    {
        return Err(turn_into(Command::new(real).args(words)));
    }
    Ok(outcome?)
}

async fn on_host(words: Vec<OsString>, environment: &Environment) -> Result<u8, StandInError> {
    let directory = std::env::current_dir().doing("find the working directory")?;
    let is_hosts_directory = is_shared(&directory);
    let mut caller = Caller::this_process(environment, directory.into());
    caller.is_hosts_directory = is_hosts_directory;
    let mut run = Run { words, caller: Some(caller), ..Run::default() };
    let options = &run.words[..operand(&run.words).unwrap_or(run.words.len())];
    let attachment = Attachment {
        // Under `while read`, a command that never reads must not take the loop's lines.
        passes_input: run.words[0] == "srun" || run.words == ["scontrol"],
        passes_terminal: options.iter().any(|word| word.as_encoded_bytes().starts_with(b"--pty")),
        signals: None,
    };
    let _turn = turns::wait(options, environment).await.doing("wait for a free core")?;
    if HOST_COMMANDS.iter().any(|(_, names)| run.words[0] == names[0]) {
        add_script(&mut run)?;
    }
    // The keeper waits for this connection's command, so the script must have been read by now.
    let connection = visit::connect(SOCKET).doing("reach the runner of this VM's job")?;
    let signals = Some(RelayedSignals::listen().doing("watch for signals")?);
    let exit =
        remote::call(Session::new(link(connection)), run, Attachment { signals, ..attachment });
    exit.await.map(end_like).ok_or(StandInError::Lost)
}

/// Sends along a script that only this guest has, or that comes on standard input.
fn add_script(run: &mut Run) -> Result<(), StandInError> {
    let words = &mut run.words;
    let only_prints = |word: &OsString| {
        ["--help", "--usage", "--version"].iter().any(|it| word == it)
            || words[0] == "sbatch" && (word == "-h" || word == "-V")
    };
    let (index, source): (_, Box<dyn Read>) = match operand(words) {
        // qsub takes a program in place of a script after `--`.
        Some(index)
            if is_shared(words[index].as_ref())
                || words[0] == "qsub" && words[index - 1] == "--" =>
        {
            return Ok(());
        }
        Some(index) => {
            let file = std::fs::File::open(&words[index]);
            (index, Box::new(file.doing(format_args!("open {}", words[index].display()))?))
        }
        None if wrapped_command(words).is_some() || words.iter().any(only_prints) => return Ok(()),
        None => {
            // These are the names that such a job has.
            words.push(if words[0] == "sbatch" { "sbatch" } else { "STDIN" }.into());
            (words.len() - 1, Box::new(io::stdin()))
        }
    };
    let mut script = Vec::new();
    source.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut script).doing("read the script")?;
    if script.len() as u64 > MAX_SCRIPT_BYTES {
        return Err(StandInError::LargeScript);
    }
    run.script = Some((index, script.into()));
    Ok(())
}
