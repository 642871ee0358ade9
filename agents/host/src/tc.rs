//! Runs iproute2's `tc`.

use std::fs::File;
use std::io;
use std::process::Stdio;

use nix::sched::{CloneFlags, setns};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TcError {
    #[error(transparent)]
    Run(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
}

/// Runs a command from each line of `script`, in a network namespace.
pub(crate) async fn run(script: &str, namespace: File) -> Result<(), TcError> {
    let mut command = Command::new("tc");
    command.args(["-batch", "-"]).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    // SAFETY: `setns` is a system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?)) };
    let mut child = command.spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(script.as_bytes()).await?;
    }
    let output = child.wait_with_output().await?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(TcError::Refused(complaint.trim().replace('\n', "; ")))
}
