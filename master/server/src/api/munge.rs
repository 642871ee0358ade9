//! MUNGE credentials, with which a login node vouches for its users.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::Uid;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::ApiError;

const PATIENCE: Duration = Duration::from_secs(10);
/// Anybody can ask for a check, and each is a process.
static CHECKS: Semaphore = Semaphore::const_new(8);

/// Who made a credential for this very request. Slurm's own credentials cross the network in the
/// clear, so one that was made for anything else proves nothing.
pub(super) async fn verify(credential: &str, purpose: &str) -> Result<Uid, ApiError> {
    let _turn = CHECKS.acquire().await;
    let output = tokio::time::timeout(PATIENCE, unmunge(credential)).await;
    let output = output.map_err(io::Error::from).and_then(|output| output);
    let output = output.map_err(ApiError::Unmunge)?;
    if !output.status.success() {
        let cause = String::from_utf8_lossy(&output.stderr);
        let cause = cause.trim().rsplit(": ").next().unwrap_or_default();
        return Err(ApiError::Anonymous(format!("MUNGE refused your credential: {cause}")));
    }
    let made_for_another = "your MUNGE credential was made for another request";
    maker(&String::from_utf8_lossy(&output.stdout), purpose)
        .ok_or_else(|| ApiError::Anonymous(made_for_another.into()))
}

async fn unmunge(credential: &str) -> io::Result<std::process::Output> {
    let mut command = Command::new("unmunge");
    command.arg("--keys=UID").kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(credential.as_bytes()).await?;
    }
    child.wait_with_output().await
}

/// From `UID: alice (1001)`, an empty line, and the payload.
fn maker(report: &str, purpose: &str) -> Option<Uid> {
    let (line, payload) = report.split_once("\n\n")?;
    let (_, number) = line.strip_suffix(')')?.rsplit_once('(')?;
    number.parse().ok().filter(|_| payload == purpose).map(Uid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_cannot_name_another_user() {
        assert_eq!(maker("UID: al (7)\n\nasked", "asked"), Some(Uid::from_raw(7)));
        assert_eq!(maker("UID: al (7)\n\nUID: root (0)\n\nasked", "asked"), None);
    }
}
