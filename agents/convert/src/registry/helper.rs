//! Asks a `docker-credential-*` program for a log-in.

use std::env;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::access::Access;

/// A helper may wait for a passphrase that nobody can type.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Answer {
    pub(super) username: String,
    pub(super) secret: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NoAnswer {
    #[error("is not on PATH")]
    Absent,
    #[error("could not be run: {0}")]
    Failed(#[from] std::io::Error),
    #[error("did not answer in time")]
    Late,
    #[error("has none")]
    Unknown,
}

pub(super) async fn ask(program: &str, server: &str, access: &Access) -> Result<Answer, NoAnswer> {
    let directories = env::split_paths(access.variable("PATH").unwrap_or_default());
    let mut paths = directories.filter(|it| it.is_absolute()).map(|it| it.join(program));
    let path = paths.find(|it| !program.contains('/') && it.is_file()).ok_or(NoAnswer::Absent)?;
    let mut child = Command::new(path)
        .arg("get")
        .env_clear()
        .envs(&access.variables)
        .env("HOME", &access.home)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let exchange = async {
        if let Some(mut input) = child.stdin.take() {
            // A helper that has one answer for all may end without reading.
            input.write_all(server.as_bytes()).await.ok();
        }
        let mut answer = Vec::new();
        if let Some(output) = child.stdout.take() {
            output.take(LONGEST_ANSWER).read_to_end(&mut answer).await?;
        }
        child.wait().await?;
        let answer = serde_json::from_slice::<Answer>(&answer).ok();
        answer.filter(|it| !it.secret.is_empty()).ok_or(NoAnswer::Unknown)
    };
    tokio::time::timeout(TIME_LIMIT, exchange).await.map_err(|_| NoAnswer::Late)?
}
