//! Runs Slurm's commands: in a clean environment, a few at a time, and never for long.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use crate::owner::{JOB_PATH, Owner};
use crate::{SchedulerError, refused, unanswered};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// More would only queue up inside slurmctld, ahead of the site's users.
const AT_ONCE: usize = 8;

/// At `MaxJobCount`, sbatch says this and would go on trying for two minutes.
const RETRYING: &str = "sleeping and retrying";
const FULL: [&str; 5] = [
    RETRYING,
    "maxsubmit",
    "grpsubmit",
    "resource temporarily unavailable",
    "partition not available",
];
const UNREACHABLE: [&str; 11] = [
    "unable to contact slurm controller",
    "timed out",
    "zero bytes were transmitted",
    "connection refused",
    "connection reset",
    "communication",
    "standby mode",
    "authentication",
    "munge",
    "unexpected message",
    "try again",
];

pub(super) struct Client {
    /// Where the master's `PATH` has Slurm's commands.
    directory: Option<PathBuf>,
    permits: Semaphore,
}

/// One run of a command.
pub(super) struct Call<'a> {
    client: &'a Client,
    program: &'static str,
    command: Command,
    input: &'a str,
}

/// What a command that ran to its end left behind.
pub(super) struct Answer {
    pub output: String,
    pub error: Option<SchedulerError>,
}

impl Client {
    pub(super) fn new() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let directory = std::env::split_paths(&path)
            .find(|directory| directory.is_absolute() && directory.join("sbatch").is_file());
        Self { directory, permits: Semaphore::new(AT_ONCE) }
    }

    /// A job's `PATH`, on which it must find `srun`.
    pub(super) fn job_path(&self) -> String {
        match self.directory.as_ref().and_then(|directory| directory.to_str()) {
            Some(slurm) if !JOB_PATH.split(':').any(|usual| usual == slurm) => {
                format!("{slurm}:{JOB_PATH}")
            }
            _ => JOB_PATH.into(),
        }
    }

    pub(super) fn call(&self, program: &'static str) -> Call<'_> {
        self.call_as(None, program)
    }

    pub(super) fn call_as(&self, owner: Option<&Owner>, program: &'static str) -> Call<'_> {
        let path = self.directory.clone().unwrap_or_default().join(program);
        let mut command = owner.map_or_else(|| Command::new(&path), |owner| owner.command(&path));
        let kept = ["PATH", "SLURM_CONF"];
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
    pub(super) fn args(mut self, arguments: impl IntoIterator<Item: AsRef<str>>) -> Self {
        for argument in arguments {
            self.command.arg(argument.as_ref());
        }
        self
    }

    pub(super) fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub(super) fn input(self, input: &'a str) -> Self {
        Self { input, ..self }
    }

    /// The output of a command that succeeded.
    pub(super) async fn run(self) -> Result<String, SchedulerError> {
        let Answer { output, error } = self.answer().await?;
        error.map_or(Ok(output), Err)
    }

    pub(super) async fn answer(mut self) -> Result<Answer, SchedulerError> {
        let program = self.program;
        let run = async {
            let _permit = self.client.permits.acquire().await;
            let child = self.command.spawn().map_err(|error| cannot_start(program, &error))?;
            converse(child, program, self.input)
                .await
                .map_err(|error| unanswered(format!("{program}: {error}")))
        };
        let late = |_| unanswered(format!("{program} took more than {TIME_LIMIT:?}"));
        tokio::time::timeout(TIME_LIMIT, run).await.map_err(late)?
    }
}

async fn converse(mut child: Child, program: &str, input: &str) -> io::Result<Answer> {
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
    let read_complaints = async {
        let (mut lines, mut complaints) = (BufReader::new(stderr).split(b'\n'), Vec::new());
        while let Some(line) = lines.next_segment().await? {
            let line = String::from_utf8_lossy(&line).into_owned();
            if line.contains(RETRYING) {
                terminate(&child);
            }
            complaints.push(line);
        }
        Ok(complaints.join("; "))
    };
    let mut output = Vec::new();
    let ((), _, complaints) =
        tokio::try_join!(write, stdout.read_to_end(&mut output), read_complaints)?;
    let status = child.wait().await?;
    let output = String::from_utf8_lossy(&output).into_owned();
    let error = (!status.success()).then(|| match (complaints.is_empty(), status.code()) {
        (false, Some(_)) => classify(complaints),
        (false, None) if complaints.contains(RETRYING) => classify(complaints),
        (true, Some(_)) => {
            classify(format!("{program}: {}", output.lines().last().unwrap_or("failed")))
        }
        (_, None) => unanswered(format!("{program} was ended by {status}")),
    });
    Ok(Answer { output, error })
}

/// With SIGTERM, which sudo passes on.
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

/// Slurm's commands exit with 1 whatever went wrong, so only their words tell.
fn classify(reason: String) -> SchedulerError {
    let words = reason.to_lowercase();
    if UNREACHABLE.iter().any(|sign| words.contains(sign)) {
        unanswered(reason)
    } else if FULL.iter().any(|sign| words.contains(sign)) {
        SchedulerError::QueueFull { reason }
    } else {
        refused(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_by_its_words() {
        let of = |words: &str| classify(format!("sbatch: error: {words}"));
        let lost = of("Batch job submission failed: Socket timed out on send/recv operation");
        assert!(matches!(lost, SchedulerError::Unanswered { .. }));
        assert!(matches!(of("QOSMaxSubmitJobPerUserLimit"), SchedulerError::QueueFull { .. }));
        assert!(matches!(of("QOSMaxWallDurationPerJobLimit"), SchedulerError::Refused { .. }));
    }

    #[tokio::test]
    async fn a_command_that_starts_retrying_is_ended_and_the_queue_called_full() {
        let client = Client { directory: None, permits: Semaphore::new(1) };
        let script = "echo 'Slurm temporarily unable to accept job, sleeping and retrying' >&2
            exec sleep 600";
        let outcome = client.call("sh").args(["-c", script]).run().await;
        assert!(matches!(outcome, Err(SchedulerError::QueueFull { .. })), "{outcome:?}");
    }
}
