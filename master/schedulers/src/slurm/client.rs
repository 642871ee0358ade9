//! How Slurm's commands fail.

use crate::commands::CommandSet;

pub(super) static SLURM: CommandSet = CommandSet {
    submit: "sbatch",
    configuration: "SLURM_CONF",
    unreachable: &UNREACHABLE,
    full: &FULL,
    retrying: &RETRYING,
    own_words: is_slurms_own,
};

/// At `MaxJobCount`, sbatch says one of these and would go on trying for two minutes.
const RETRYING: [&str; 3] = [
    "Slurm job queue full, sleeping and retrying",
    "Slurm temporarily unable to accept job, sleeping and retrying",
    "Job creation temporarily disabled, retrying",
];
const FULL: [&str; 4] =
    ["maxsubmit", "grpsubmit", "resource temporarily unavailable", "partition not available"];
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

/// sbatch ends with the text of Slurm's error code, and puts a limit's name on a line before it.
fn is_slurms_own(line: &str) -> bool {
    let said = line.strip_prefix("sbatch: error: ").unwrap_or_default();
    let is_limit = ["QOS", "Assoc", "MaxSubmit"].iter().any(|start| said.starts_with(start));
    said.starts_with("Batch job submission failed: ") || is_limit && !said.contains(' ')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::Client;
    use topcluster_model::SchedulerError;

    #[test]
    fn a_failure_is_told_by_its_words() {
        let of = |words: &str| {
            SLURM.classify(&Vec::from_iter(
                words.lines().map(|line| format!("sbatch: error: {line}")),
            ))
        };
        let lost = of("Batch job submission failed: Socket timed out on send/recv operation");
        assert!(matches!(lost, SchedulerError::Unanswered { .. }));
        assert!(matches!(of("QOSMaxSubmitJobPerUserLimit"), SchedulerError::QueueFull { .. }));
        let rule = of("No account given. Please try again with --account, or munge it\n\
            Batch job submission failed: Unspecified error");
        assert!(matches!(rule, SchedulerError::Refused { reason } if reason.contains("--account")));
        assert!(matches!(of("QOSMaxWallDurationPerJobLimit"), SchedulerError::Refused { .. }));
    }

    #[tokio::test]
    async fn a_command_that_starts_retrying_is_ended_and_the_queue_called_full() {
        let client = Client::new(&SLURM, "north", Some("/bin".into()));
        let script = "echo 'Slurm temporarily unable to accept job, sleeping and retrying' >&2
            exec sleep 600";
        let outcome = client.call("sh").args(["-c", script]).run().await;
        assert!(matches!(outcome, Err(SchedulerError::QueueFull { .. })), "{outcome:?}");
    }
}
