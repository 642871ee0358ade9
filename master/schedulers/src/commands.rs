//! Runs a scheduler's commands: in a clean environment, a few at a time, and never for long.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;
use topcluster_model::SchedulerError;

use crate::error::{Result, refused, unanswered};
use crate::owner::{JOB_PATH, Owner};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// More commands would only queue up inside the scheduler, ahead of the site's users.
const AT_ONCE: usize = 8;

/// How one scheduler's commands are found and understood.
pub(crate) struct CommandSet {
    /// The submit command, in whose directory the other commands are.
    pub submit: &'static str,
    /// The one variable of the master's, besides `PATH`, that the commands see.
    pub configuration: &'static str,
    /// Lower-case phrases that mean that a request may not have arrived.
    pub unreachable: &'static [&'static str],
    /// Lower-case phrases that mean that a request may work later.
    pub full: &'static [&'static str],
    /// A command that says one of these would go on trying for minutes, and is ended.
    pub retrying: &'static [&'static str],
    /// Picks the scheduler's own words from a failure's lines. A site's plug-in may say anything.
    pub own_words: fn(&str) -> bool,
}

pub(crate) struct Client {
    pub commands: &'static CommandSet,
    /// The site's name, which marks our jobs.
    pub site: String,
    directory: Option<PathBuf>,
    permits: Semaphore,
}

pub(crate) struct Call<'a> {
    client: &'a Client,
    program: &'static str,
    command: Command,
    input: &'a str,
}

/// The result of a command that ran to its end.
pub(crate) struct Answer {
    pub output: String,
    /// The lines on standard error, also of a command that succeeded.
    pub messages: Vec<String>,
    pub error: Option<SchedulerError>,
}

impl Client {
    /// Without a `directory`, the commands are looked for on the master's `PATH`.
    pub(crate) fn new(
        commands: &'static CommandSet,
        site: &str,
        directory: Option<PathBuf>,
    ) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let has_commands = |it: &PathBuf| it.is_absolute() && it.join(commands.submit).is_file();
        let directory = directory.or_else(|| std::env::split_paths(&path).find(has_commands));
        Self { commands, site: site.into(), directory, permits: Semaphore::new(AT_ONCE) }
    }

    /// A job's `PATH`, on which it must find the scheduler's commands.
    pub(crate) fn job_path(&self) -> String {
        match self.directory.as_ref().and_then(|directory| directory.to_str()) {
            Some(own) if !JOB_PATH.split(':').any(|usual| usual == own) => {
                format!("{own}:{JOB_PATH}")
            }
            _ => JOB_PATH.into(),
        }
    }

    pub(crate) fn path_of(&self, program: &str) -> PathBuf {
        self.directory.clone().unwrap_or_default().join(program)
    }

    pub(crate) fn call(&self, program: &'static str) -> Call<'_> {
        self.call_as(None, program)
    }

    pub(crate) fn call_as(&self, owner: Option<&Owner>, program: &'static str) -> Call<'_> {
        let path = self.path_of(program);
        let mut command = owner.map_or_else(|| Command::new(&path), |owner| owner.command(&path));
        let kept = ["PATH", self.commands.configuration];
        command
            .env_clear()
            .envs(kept.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        Call { client: self, program, command, input: "" }
    }
}

impl<'a> Call<'a> {
    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn input(self, input: &'a str) -> Self {
        Self { input, ..self }
    }

    pub(crate) async fn run(self) -> Result<String> {
        let Answer { output, error, .. } = self.answer().await?;
        error.map_or(Ok(output), Err)
    }

    pub(crate) async fn answer(mut self) -> Result<Answer> {
        let program = self.program;
        let run = async {
            let _permit = self.client.permits.acquire().await;
            let child = self.command.spawn().map_err(|error| cannot_start(program, &error))?;
            communicate(child, program, self.input, self.client.commands)
                .await
                .map_err(|error| unanswered(format!("{program}: {error}")))
        };
        let late = |_| unanswered(format!("{program} took more than {TIME_LIMIT:?}"));
        tokio::time::timeout(TIME_LIMIT, run).await.map_err(late)?
    }
}

async fn communicate(
    mut child: Child,
    program: &str,
    input: &str,
    commands: &CommandSet,
) -> io::Result<Answer> {
    let is_retrying = |line: &str| commands.retrying.iter().any(|sign| line.ends_with(sign));
    let (Some(mut stdin), Some(mut stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let write = async move {
        // A command that refuses its arguments reads nothing, and says why.
        let _ = stdin.write_all(input.as_bytes()).await;
        Ok(())
    };
    let read_messages = async {
        let (mut lines, mut messages) = (BufReader::new(stderr).split(b'\n'), Vec::new());
        while let Some(line) = lines.next_segment().await? {
            let line = String::from_utf8_lossy(&line).into_owned();
            if is_retrying(&line) {
                terminate(&child);
            }
            messages.push(line);
        }
        Ok(messages)
    };
    let mut output = Vec::new();
    let ((), _, messages) =
        tokio::try_join!(write, stdout.read_to_end(&mut output), read_messages)?;
    let status = child.wait().await?;
    let output = String::from_utf8_lossy(&output).into_owned();
    let error = (!status.success()).then(|| match (messages.is_empty(), status.code()) {
        _ if messages.iter().any(|line| is_retrying(line)) => {
            SchedulerError::QueueFull { reason: messages.join("; ") }
        }
        (false, Some(_)) => commands.classify(&messages),
        (true, Some(_)) => commands
            .classify(&[format!("{program}: {}", output.lines().last().unwrap_or("failed"))]),
        (_, None) => unanswered(format!("{program} was ended by {status}")),
    });
    Ok(Answer { output, messages, error })
}

/// Sends SIGTERM, which sudo passes on to the command.
fn terminate(child: &Child) {
    if let Some(id) = child.id().and_then(|id| i32::try_from(id).ok()) {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), nix::sys::signal::SIGTERM);
    }
}

fn cannot_start(program: &str, error: &io::Error) -> SchedulerError {
    use io::ErrorKind::{ArgumentListTooLong, InvalidInput, NotFound, PermissionDenied};
    let reason = format!("cannot run {program}: {error}");
    match error.kind() {
        ArgumentListTooLong | InvalidInput | NotFound | PermissionDenied => refused(reason),
        _ => unanswered(reason),
    }
}

impl CommandSet {
    /// Exit codes say too little, or differ from one command to the next, so the words decide.
    pub(crate) fn classify(&self, lines: &[String]) -> SchedulerError {
        let reason = lines.join("; ");
        let own = lines.iter().filter(|line| (self.own_words)(line));
        let words = match own.map(|line| line.to_lowercase()).collect::<Vec<_>>() {
            own if own.is_empty() => reason.to_lowercase(),
            own => own.join("; "),
        };
        if self.unreachable.iter().any(|sign| words.contains(sign)) {
            unanswered(reason)
        } else if self.full.iter().any(|sign| words.contains(sign)) {
            SchedulerError::QueueFull { reason }
        } else {
            refused(reason)
        }
    }
}
