//! A step of the placeholder that stands in for those in a guest.
//!
//! Slurm sends a plain `scancel --signal`, and a `--signal` without `B:`, to a job's steps, and knows
//! nothing of those in a VM. This step's one task prints the number of each signal that it gets.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::{ChildStdin, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, sleep_until, timeout};
use topcluster_model::Exit;
use topcluster_protocol::allocation::{RELAYED_SIGNALS, apart_option};

use crate::processes::{GRACE, Processes};
use crate::slurm::slurm_command;

/// A job that ends within this time never starts the step, which spares the controller.
const DELAY: Duration = Duration::from_secs(2);
/// The task ends with its standard input. A signal interrupts `read` only in some shells.
const TASK: &str = r#"for number; do trap "echo $number; heard=yes" "$number"; done
    while heard=; read -r _ || [ -n "$heard" ]; do :; done"#;

pub(super) enum SignalStep {
    Due { srun: PathBuf, release: Option<u32>, at: Instant },
    Running { input: ChildStdin, received: Lines<BufReader<Receiver>>, exit: Ended },
    Over,
}

type Ended = Pin<Box<dyn Future<Output = Exit>>>;

impl SignalStep {
    pub(super) fn new(srun: PathBuf, release: Option<u32>, may_wait: bool) -> Self {
        Self::Due { srun, release, at: Instant::now() + DELAY * u32::from(may_wait) }
    }

    /// Returns `None` once the step has ended. Safe to cancel.
    pub(super) async fn next(&mut self, processes: &Processes) -> Option<u8> {
        if let Self::Due { srun, release, at } = self {
            sleep_until(*at).await;
            *self = Self::start(srun, *release, processes).unwrap_or_else(|error| {
                crate::error::warn(format_args!(
                    "cannot start the step that hears signals: {error}"
                ));
                Self::Over
            });
        }
        let Self::Running { received, .. } = self else { return None };
        loop {
            // A site's prolog may print something too.
            if let Ok(number) = received.next_line().await.ok()??.parse() {
                return Some(number);
            }
        }
    }

    fn start(srun: &Path, release: Option<u32>, processes: &Processes) -> io::Result<Self> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let mut command = slurm_command(srun);
        command
            .arg(format!("--jobid={}", variable("SLURM_JOB_ID")))
            .arg(format!("--nodelist={}", variable("SLURMD_NODENAME")))
            .args(["--job-name=signals", apart_option(release), "--whole", "--mem=0", "--nodes=1"])
            .args(["--ntasks=1", "--cpu-bind=none", "--mpi=none", "--export=ALL"])
            .args(["/bin/sh", "-c", TASK, "signals"])
            .args(RELAYED_SIGNALS.map(|number| number.to_string()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let (child, exit) = processes.spawn(command)?;
        let (input, output) = child.stdin.zip(child.stdout).ok_or(io::ErrorKind::BrokenPipe)?;
        let received = BufReader::new(Receiver::from_owned_fd(OwnedFd::from(output))?).lines();
        Ok(Self::Running { input, received, exit: Box::pin(exit) })
    }

    /// Ends the step cleanly, or Slurm's accounts would show it as cancelled.
    pub(super) async fn end(self) {
        if let Self::Running { input, exit, .. } = self {
            drop(input);
            let _ = timeout(GRACE, exit).await;
        }
    }
}
