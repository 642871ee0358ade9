//! Runs the payload, on rank 0, until nothing of it is left and the master has its output.

use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use topcluster_model::Exit;
use topcluster_protocol::node::{NodeReport, Payload};

use super::streams::Streams;
use super::{Node, Place};
use crate::processes::Spared;

/// A scheduler that ends a hold may signal the payload this much sooner than the keeper.
const SIGNAL_SKEW: Duration = Duration::from_millis(300);
/// Lets a filter such as `> >(tee log)` pass on the payload's last lines.
const LINGER: Duration = Duration::from_millis(200);
const KILLED: u8 = 128 + libc::SIGKILL as u8;

/// `command` has the job's environment and directory. `daemons` are the `start` plans'.
pub(super) async fn run(
    node: &Node,
    payload: &Payload,
    mut command: Command,
    streams: Streams,
    daemons: &Spared,
) -> Exit {
    command.args(&payload.arguments);
    let spawned = streams.attach(&mut command).and_then(|()| node.processes.spawn(command));
    node.advance(NodeReport::Started);
    let (exit, remark) = match spawned {
        Ok((_, exit)) => {
            let exit = supervise(node, exit, payload.wall_time, daemons).await;
            let starved = exit.code() == KILLED
                && matches!(node.place, Place::Guest(before) if OomKills::so_far() > before);
            (exit, starved.then(|| "the job was killed because it ran out of memory".to_owned()))
        }
        Err(error) => {
            let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            (Exit::Code(code), Some(format!("cannot run `{}`: {error}", payload.executable)))
        }
    };
    streams.finish(remark).await;
    if exit.code() >= 128 {
        let _ = timeout(SIGNAL_SKEW, node.ended()).await;
    }
    exit
}

async fn supervise(
    node: &Node,
    exit: impl Future<Output = Exit>,
    wall_time: Option<Duration>,
    daemons: &Spared,
) -> Exit {
    let mut exit = std::pin::pin!(exit);
    let known = tokio::select! {
        biased;
        exit = &mut exit => {
            node.processes.gone_within(LINGER, daemons).await;
            Some(exit)
        }
        () = sleep(wall_time.unwrap_or(Duration::MAX)) => Some(Exit::TimedOut),
        () = node.ended() => None,
    };
    node.processes.end(daemons).await;
    match known {
        Some(exit) => exit,
        None => timeout(LINGER, exit).await.unwrap_or(Exit::Code(KILLED)),
    }
}

/// How many processes the kernel has killed for want of memory. In a guest they are all the job's.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct OomKills(u64);

impl OomKills {
    pub(super) fn so_far() -> Self {
        let counters = std::fs::read_to_string("/proc/vmstat").unwrap_or_default();
        let count = counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
        Self(count.unwrap_or(0))
    }
}
