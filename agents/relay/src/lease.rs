//! Notices that this host is cut off, before the master starts its jobs elsewhere.
//!
//! While the scheduler answers, it can end the host's jobs itself, so no job is stopped merely
//! because the master is down.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use topcluster_model::SchedulerKind;
use topcluster_protocol::host::Lease;

use crate::events::{Event, EventSender};
use crate::keeper_file::store;

/// Lets an agent that restarts while it is cut off go on counting where the last one stopped.
const FILE_NAME: &str = "lease.json";

/// The lease, and when the master or the scheduler was last heard.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastContact {
    pub(crate) lease: Lease,
    heard: Duration,
}

impl LastContact {
    pub(crate) fn now(lease: Lease) -> Self {
        Self { lease, heard: uptime() }
    }
}

/// Unlike an `Instant`, uptime means the same to the next agent. Unlike the date, it never jumps.
fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Into::into)
}

pub(crate) async fn load(state_dir: &Path) -> Option<LastContact> {
    let text = tokio::fs::read(state_dir.join(FILE_NAME)).await.ok()?;
    let LastContact { lease, heard } = serde_json::from_slice(&text).ok()?;
    // The stored time may be from before a reboot, which no job outlives.
    Some(LastContact { lease, heard: heard.min(uptime()) })
}

/// The fractions leave the last sixth of the term for stopping the jobs.
pub(crate) async fn watch(
    mut master: watch::Receiver<Option<LastContact>>,
    state_dir: PathBuf,
    events: EventSender,
) {
    let (path, mut stored, mut scheduler_heard) = (state_dir.join(FILE_NAME), None, Duration::ZERO);
    while let Ok(Some(mut contact)) = master.wait_for(Option::is_some).await.map(|it| *it) {
        contact.heard = contact.heard.max(scheduler_heard);
        if stored.replace(contact) != Some(contact) {
            store(&path, &contact).await;
        }
        let Lease { term, scheduler } = contact.lease;
        // After a restart, this is the master's chance to be heard.
        sleep(term / 20).await;
        let heard = master.borrow().map_or(contact.heard, |it| it.heard.max(contact.heard));
        let asked = uptime();
        let silence = asked.saturating_sub(heard);
        if silence > term / 3 {
            if timeout(term / 10, answers(scheduler)).await == Ok(true) {
                scheduler_heard = asked;
            } else if silence > term * 2 / 3 {
                events.send_now(Event::CutOff);
            }
        }
    }
}

async fn answers(scheduler: SchedulerKind) -> bool {
    let (program, argument) = match scheduler {
        SchedulerKind::Slurm => ("scontrol", "ping"),
        SchedulerKind::Pbs => ("qstat", "-B"),
    };
    let mut command = Command::new(program);
    match command.arg(argument).stdin(Stdio::null()).kill_on_drop(true).output().await {
        // The exit code of `scontrol ping` does not tell whether any controller is up.
        Ok(output) if scheduler == SchedulerKind::Slurm => {
            String::from_utf8_lossy(&output.stdout).contains(" is UP")
        }
        Ok(output) => output.status.success(),
        // A missing command must not end every job whenever the master is away.
        Err(error) => {
            tracing::warn!("cannot run {program} to learn whether this host is cut off: {error}");
            true
        }
    }
}
