//! Runs the command, once its node is ready.

use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tokio::time::timeout;
use topcluster_model::Exit;
use topcluster_protocol::guest::AGENT_PATH;
use topcluster_protocol::staging::GuestEntrance;

use super::error::ExecError;
use super::job::{Job, is_for_script, spooled_script, stream_files, variable};
use super::nodes::{KEEPER_VARIABLE, Stay};
use super::options::{Exec, OWN_VARIABLES};
use crate::additions::Additions;
use crate::error::{Doing, tell};
use crate::relayed_signals::RelayedSignals;
use crate::remote::{self, Attachment, Caller, Key, Published, Run, Session};
use crate::steps::{Environment, locate_task};
use crate::{own_image, processes};

/// For the keeper to say why its VM has gone.
const EXPLANATION_TIME: Duration = Duration::from_secs(30);

/// Slurm hands a plug-in's options down in variables, where they would outrank `TOPCLUSTER_OS`.
fn own_environment() -> Environment {
    let is_option = |name: &std::ffi::OsStr| {
        name.to_string_lossy().contains("SPANK_OPTION_topcluster")
            || OWN_VARIABLES.iter().any(|it| name == *it)
    };
    std::env::vars_os().filter(|(name, _)| !is_option(name)).collect()
}

fn signals() -> Result<RelayedSignals, ExecError> {
    Ok(RelayedSignals::listen()
        .and_then(RelayedSignals::with_witness)
        .doing("watch for signals")?)
}

/// Any command but the job's script takes this process's place.
pub(super) async fn on_host(
    options: &Exec,
    job: &Job,
    additions: &Additions,
    stay: &Stay,
) -> Result<Exit, ExecError> {
    let (mut environment, mut program) = (own_environment(), options.words[0].clone());
    additions.apply(&mut environment);
    environment.insert(KEEPER_VARIABLE.into(), format!("{}:{}", job.claim.id, stay.socket).into());
    if job.is_task {
        program = locate_task(&program, &environment, &std::env::current_dir().unwrap_or_default());
    }
    let mut command = Command::new(&program);
    command.args(&options.words[1..]).env_clear().envs(environment);
    let failed = |error: io::Error| {
        tell(format_args!("cannot run `{}`: {error}", program.display()));
        Ok(Exit::Code(remote::failure_code(&error, job.is_task)))
    };
    if !job.is_script {
        return failed(command.exec());
    }
    let mut signals = signals()?;
    let mut child = match tokio::process::Command::from(command).spawn() {
        Ok(child) => child,
        Err(error) => return failed(error),
    };
    let status = loop {
        tokio::select! {
            biased;
            // The script is in our process group, and so has the group's signals already.
            (number, is_for_group) = signals.next() => {
                if let Some(pid) = child.id().filter(|_| !is_for_group) {
                    processes::send(pid.cast_signed(), number);
                }
            }
            status = child.wait() => break status.doing("wait for the job's script")?,
        }
    };
    Ok(status
        .signal()
        .map_or(Exit::Code(status.code().unwrap_or(1) as u8), |it| Exit::Signal(it as u8)))
}

pub(super) async fn in_guest(
    options: &Exec,
    job: &Job,
    guest: &GuestEntrance,
    stay: &mut Stay,
) -> Result<Exit, ExecError> {
    let directory = match options.guest_directory.clone() {
        Some(directory) => directory,
        None => std::env::current_dir().doing("find the working directory")?.into(),
    };
    let mut caller = Caller::this_process(&own_environment(), directory);
    (caller.is_task, caller.is_hosts_directory) = (job.is_task, options.guest_directory.is_none());
    let read = |index: usize| std::fs::read(&options.words[index]).map(|text| (index, text.into()));
    let script =
        spooled_script(&options.words).map(read).transpose().doing("read the job's script")?;
    let files = job.claim.resumable.as_ref().map(|_| stream_files());
    let run =
        Run { words: options.words.clone(), caller: Some(caller), script, files, ..Run::default() };
    let mut published = Published::default();
    if variable("SLURM_LOCALID").is_none_or(|id| id == "0") {
        published.add(guest.clone(), &options.published())?;
    }
    let exit = call(run, guest, stay, true).await?;
    match options.save_image.as_deref().filter(|_| job.is_first_task()) {
        Some(file) => save_image(file, exit, guest, stay).await,
        None => Ok(exit),
    }
}

/// Returns the command's `exit`, unless that was a success and this is none.
async fn save_image(
    file: &Path,
    exit: Exit,
    guest: &GuestEntrance,
    stay: &mut Stay,
) -> Result<Exit, ExecError> {
    if let Err(reason) = own_image::should_save(exit, io::stdin().is_terminal()) {
        tell(reason);
        return Ok(exit);
    }
    tell("saving the image");
    // The guest is given the directory in which a command starts.
    let caller = Caller::this_process(&Environment::new(), file.parent().unwrap_or(file).into());
    let words = vec![AGENT_PATH.into(), "save-image".into(), file.into()];
    let saved =
        call(Run { words, caller: Some(caller), ..Run::default() }, guest, stay, false).await?;
    Ok(if exit.code() == 0 { saved } else { exit })
}

async fn call(
    run: Run,
    guest: &GuestEntrance,
    stay: &mut Stay,
    has_input: bool,
) -> Result<Exit, ExecError> {
    let (signals, is_lasting) = (signals()?, run.files.is_some());
    let call = async {
        let connection =
            remote::connect(guest.address, &Key::new(&guest.secret), guest.rank).await?;
        let session = Session::new(connection);
        let exit = if is_lasting {
            remote::call_lasting(session, run, signals, is_for_script).await
        } else {
            let (passes_input, passes_terminal, signals) = (has_input, has_input, Some(signals));
            remote::call(session, run, Attachment { passes_input, passes_terminal, signals }).await
        };
        exit.ok_or(ExecError::Stopped)
    };
    // A VM that is killed closes no connection.
    let outcome = tokio::select! {
        biased;
        outcome = call => outcome,
        error = stay.cut_short() => return Err(error),
    };
    match outcome {
        Ok(exit) => Ok(exit),
        // Its VM may have been saved, and the job must not end before Slurm has requeued it.
        Err(ExecError::Stopped) if is_lasting => Err(stay.cut_short().await),
        Err(error) => Err(timeout(EXPLANATION_TIME, stay.cut_short()).await.unwrap_or(error)),
    }
}
