//! Calling Slurm's commands from inside one of its jobs.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use topcluster_model::SaveCause;
use topcluster_protocol::allocation::EndCause;

/// How long a SIGTERM is kept from the script while the controller is asked what it means.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(3);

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

    pub(crate) fn answered(row: &str) -> Self {
        Self::read(row, &restarts())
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
}
