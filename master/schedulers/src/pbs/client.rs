//! PBS's commands: how they fail, and the few that several parts send.

use super::records::{self, Record};
use crate::SchedulerError;
use crate::commands::{Answer, Client, Dialect};

pub(super) static PBS: Dialect = Dialect {
    submit: "qsub",
    configuration: "PBS_CONF_FILE",
    unreachable: &[
        "cannot connect",
        "connection refused",
        "connection reset",
        "timed out",
        "end of file",
        "communication failure",
        "protocol error",
        "system error",
        "server internal error",
        "server shutting down",
    ],
    full: &["maximum number of jobs", "would exceed", "queue is not enabled"],
    retrying: &[],
    own_words: |_| true,
};

impl Answer {
    pub(super) fn mentions(&self, words: &str) -> bool {
        self.complaints.iter().any(|line| line.contains(words))
    }

    /// The output, if every complaint is one of the `harmless`. PBS's exit code tells only of the
    /// last error, and is 0 for some.
    pub(super) fn despite(self, harmless: &[&str]) -> Result<String, SchedulerError> {
        // qmgr repeats each error as a number.
        let words = || self.complaints.iter().filter(|line| !line.starts_with("qmgr: Error ("));
        let is_harmless = |line: &String| harmless.iter().any(|sign| line.contains(sign));
        let is_excused = words().next().is_some() && words().all(is_harmless);
        match self.error {
            Some(error) if !is_excused => Err(error),
            _ => Ok(self.output),
        }
    }
}

/// One command a call: given several, qmgr carries on after an error and exits with 0.
pub(super) async fn qmgr(
    client: &Client,
    command: &str,
    harmless: &[&str],
) -> Result<(), SchedulerError> {
    client.call("qmgr").args(["-c", command]).answer().await?.despite(harmless).map(drop)
}

pub(super) async fn nodes(client: &Client) -> Result<Vec<Record>, SchedulerError> {
    let answer = client.call("pbsnodes").args(["-av"]).answer().await?;
    Ok(records::parse(&answer.despite(&["no node list"])?, ""))
}

pub(super) async fn queues(client: &Client) -> Result<Vec<Record>, SchedulerError> {
    Ok(records::parse(&client.call("qstat").args(["-Q", "-f"]).run().await?, "Queue: "))
}

pub(super) async fn server(client: &Client) -> Result<Record, SchedulerError> {
    let shown = client.call("qstat").args(["-B", "-f"]).run().await?;
    Ok(records::parse(&shown, "Server: ").pop().unwrap_or_default())
}

/// Neither an altered job nor a node that comes up starts a scheduling cycle, and the next periodic
/// one may be ten minutes away. Scheduling that an administrator has turned off stays off.
pub(super) async fn start_cycle(client: &Client) -> Result<(), SchedulerError> {
    if server(client).await?.is("scheduling", "True") {
        qmgr(client, "set server scheduling = True", &[]).await?;
    }
    Ok(())
}
