//! How Slurm's commands fail.

use crate::commands::Dialect;
pub(super) use crate::commands::{Call, Client};

pub(super) static SLURM: Dialect = Dialect {
    submit: "sbatch",
    configuration: "SLURM_CONF",
    unreachable: &UNREACHABLE,
    full: &FULL,
    retrying: Some(RETRYING),
};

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SchedulerError;

    #[test]
    fn a_failure_is_told_by_its_words() {
        let of = |words: &str| SLURM.classify(format!("sbatch: error: {words}"));
        let lost = of("Batch job submission failed: Socket timed out on send/recv operation");
        assert!(matches!(lost, SchedulerError::Unanswered { .. }));
        assert!(matches!(of("QOSMaxSubmitJobPerUserLimit"), SchedulerError::QueueFull { .. }));
        assert!(matches!(of("QOSMaxWallDurationPerJobLimit"), SchedulerError::Refused { .. }));
    }

    #[tokio::test]
    async fn a_command_that_starts_retrying_is_ended_and_the_queue_called_full() {
        let client = Client::new(&SLURM, Some("/bin".into()));
        let script = "echo 'Slurm temporarily unable to accept job, sleeping and retrying' >&2
            exec sleep 600";
        let outcome = client.call("sh").args(["-c", script]).run().await;
        assert!(matches!(outcome, Err(SchedulerError::QueueFull { .. })), "{outcome:?}");
    }
}
