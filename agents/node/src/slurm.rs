//! Calling Slurm's commands from inside one of its jobs.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::timeout;
use topcluster_model::SaveCause;
use topcluster_protocol::allocation::EndCause;

/// How long a SIGTERM is kept from the script while the controller is asked what it means.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(3);
/// Slurm signals a job's steps and its script in turn, so the later SIGTERM can end the `squeue`
/// that asks about the earlier one.
const QUESTIONS: usize = 3;

/// What the controller says of the allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    GoesOn,
    /// It is being pre-empted, and goes on for its grace time.
    Grace,
    Ends(EndCause),
    Unknown,
}

impl Fate {
    pub(crate) fn question(squeue: &Path) -> Command {
        let mut command = slurm_command(squeue);
        command.args([
            "--noheader",
            "--Format=State:|,Reason:|,PreemptTime:|,RestartCnt:",
            "--jobs",
        ]);
        command.arg(own_slurm_id()).stdout(Stdio::piped());
        command
    }

    /// `run` runs the question, and gives its output if it succeeds.
    pub(crate) async fn ask<Answer>(mut run: impl FnMut() -> Answer) -> io::Result<Self>
    where
        Answer: Future<Output = io::Result<Option<String>>>,
    {
        let asking = async {
            for _ in 0..QUESTIONS {
                if let Some(row) = run().await? {
                    return Ok(Self::read(&row, &restarts()));
                }
            }
            Ok(Self::Unknown)
        };
        timeout(ANSWER_LIMIT, asking).await.unwrap_or(Ok(Self::Unknown))
    }

    fn read(row: &str, restarts: &str) -> Self {
        Self::Ends(match Vec::from_iter(row.trim().split('|'))[..] {
            ["RUNNING", _, "N/A", count] if count == restarts => return Self::GoesOn,
            ["RUNNING", .., count] if count == restarts => return Self::Grace,
            [_, _, preempted, _] if preempted != "N/A" => EndCause::Preemption,
            [_, "TimeLimit", ..] => EndCause::TimeLimit,
            [_, _, _, count] if count != restarts => EndCause::Requeue,
            _ => EndCause::Cancellation,
        })
    }

    /// What a SIGTERM means for a resumable job. If nobody can say, saving loses the least.
    pub(crate) fn calls_for_save(self) -> Option<SaveCause> {
        match self {
            Self::GoesOn | Self::Ends(EndCause::Cancellation) => None,
            Self::Grace | Self::Ends(EndCause::Preemption) => Some(SaveCause::Preemption),
            Self::Ends(EndCause::TimeLimit) => Some(SaveCause::TimeLimit),
            Self::Ends(EndCause::Requeue) | Self::Unknown => Some(SaveCause::Requeue),
        }
    }
}

/// How often Slurm had requeued the job before this start.
pub(crate) fn restarts() -> String {
    std::env::var("SLURM_RESTART_COUNT").unwrap_or("0".into())
}

/// Prepares a Slurm command so that it takes no options from the job's variables.
pub(crate) fn slurm_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    let configuration = std::env::vars_os().filter(|(name, _)| name == "SLURM_CONF");
    command.env_clear().envs(configuration).stderr(Stdio::null());
    command
}

/// One task of an array has the array's own id, which would name them all. Any other job may have
/// inherited an array's variables from the job that submitted it.
pub(crate) fn own_slurm_id() -> String {
    let variable = |name| std::env::var(name).ok();
    let id = variable("SLURM_JOB_ID").unwrap_or_default();
    match variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID")) {
        Some((array, index)) if array == id => format!("{array}_{index}"),
        _ => id,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_no_longer_runs_has_ended() {
        for (row, fate) in [
            ("RUNNING|None|N/A|0\n", Fate::GoesOn),
            ("RUNNING|None|2026-01-01T00:00:00|0\n", Fate::Grace),
            ("COMPLETING|None|2026-01-01T00:00:00|0\n", Fate::Ends(EndCause::Preemption)),
            ("COMPLETING|TimeLimit|N/A|0\n", Fate::Ends(EndCause::TimeLimit)),
            ("COMPLETING|None|N/A|1\n", Fate::Ends(EndCause::Requeue)),
            ("COMPLETING|None|N/A|0\n", Fate::Ends(EndCause::Cancellation)),
            ("", Fate::Ends(EndCause::Cancellation)),
        ] {
            assert_eq!(Fate::read(row, "0"), fate, "{row}");
        }
    }

    #[tokio::test]
    async fn a_question_that_was_cut_short_is_asked_again() {
        let mut answers = [None, Some(String::new())].into_iter();
        let fate = Fate::ask(|| std::future::ready(Ok(answers.next().flatten()))).await;
        assert_eq!(fate.unwrap(), Fate::Ends(EndCause::Cancellation));
        assert_eq!(Fate::ask(|| async { Ok(None) }).await.unwrap(), Fate::Unknown);
    }
}
