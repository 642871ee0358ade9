//! Noticing that this host is cut off, before the master starts its jobs elsewhere.
//!
//! While the scheduler answers, it ends a placeholder that it has given up, and with it the job.
//! So a master that is merely down costs no job.

use std::process::Stdio;

use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use topcluster_protocol::host::{Lease, SiteScheduler};

use crate::events::{Event, Source};

/// When the master was last heard, once it has named its terms.
pub(crate) type Contact = Option<(Lease, Instant)>;

/// The fractions leave the last sixth of the term for stopping the jobs.
pub(crate) async fn watch(mut contact: watch::Receiver<Contact>, events: Source) {
    let mut scheduler_heard = Instant::now();
    while let Ok(Some((lease, master_heard))) =
        contact.wait_for(Option::is_some).await.map(|it| *it)
    {
        let silence = master_heard.max(scheduler_heard).elapsed();
        if silence > lease.term / 3 {
            let asked = Instant::now();
            if timeout(lease.term / 10, answers(lease.scheduler)).await == Ok(true) {
                scheduler_heard = asked;
            } else if silence > lease.term * 2 / 3 {
                events.send_now(Event::CutOff);
            }
        }
        sleep(lease.term / 20).await;
    }
}

async fn answers(scheduler: SiteScheduler) -> bool {
    let (program, argument) = match scheduler {
        SiteScheduler::Slurm => ("scontrol", "ping"),
        SiteScheduler::Pbs => ("qstat", "-B"),
    };
    let mut command = Command::new(program);
    match command.arg(argument).stdin(Stdio::null()).kill_on_drop(true).output().await {
        // Its exit code does not tell whether any of Slurm's controllers is up.
        Ok(output) if scheduler == SiteScheduler::Slurm => {
            String::from_utf8_lossy(&output.stdout).contains(" is UP")
        }
        Ok(output) => output.status.success(),
        // Not knowing is no reason to end every job whenever the master is away.
        Err(error) => {
            tracing::warn!("cannot run {program} to learn whether this host is cut off: {error}");
            true
        }
    }
}
