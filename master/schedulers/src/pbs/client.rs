//! PBS's commands: how they fail, and the few that several parts send.

use super::records::{self, Record};
use crate::commands::{Answer, Client, CommandSet};
use crate::error::Result;

pub(super) static PBS: CommandSet = CommandSet {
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
        self.messages.iter().any(|line| line.contains(words))
    }

    /// Returns the output if every error message is `harmless`. PBS's exit code tells only of the
    /// last error, and is 0 for some errors.
    pub(super) fn ignoring(self, harmless: &[&str]) -> Result<String> {
        // qmgr repeats each error as a number.
        let words = || self.messages.iter().filter(|line| !line.starts_with("qmgr: Error ("));
        let is_harmless = |line: &String| harmless.iter().any(|sign| line.contains(sign));
        let is_harmless_failure = words().next().is_some() && words().all(is_harmless);
        match self.error {
            Some(error) if !is_harmless_failure => Err(error),
            _ => Ok(self.output),
        }
    }
}

/// Sends one command at a time. Given several, qmgr carries on after an error and exits with 0.
pub(super) async fn qmgr(client: &Client, command: &str, harmless: &[&str]) -> Result<()> {
    client.call("qmgr").args(["-c", command]).answer().await?.ignoring(harmless).map(drop)
}

pub(super) async fn nodes(client: &Client) -> Result<Vec<Record>> {
    let answer = client.call("pbsnodes").args(["-av"]).answer().await?;
    Ok(records::parse(&answer.ignoring(&["no node list"])?, ""))
}

pub(super) async fn queues(client: &Client) -> Result<Vec<Record>> {
    Ok(records::parse(&client.call("qstat").args(["-Q", "-f"]).run().await?, "Queue: "))
}

pub(super) async fn server(client: &Client) -> Result<Record> {
    let shown = client.call("qstat").args(["-B", "-f"]).run().await?;
    Ok(records::parse(&shown, "Server: ").pop().unwrap_or_default())
}

/// Neither an altered job nor a node that comes up starts a scheduling cycle, and the next periodic
/// one may be ten minutes away. Scheduling that an administrator has turned off stays off.
pub(super) async fn start_cycle(client: &Client) -> Result<()> {
    if server(client).await?.is("scheduling", "True") {
        qmgr(client, "set server scheduling = True", &[]).await?;
    }
    Ok(())
}
