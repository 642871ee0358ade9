//! Runs the payload, on rank 0, until nothing of it is left and the master has its output.

use std::io::{self, ErrorKind};
use std::process::Command;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::time::{sleep, timeout};
use topcluster_model::Exit;
use topcluster_protocol::node::{Call, NodeReport, Payload};
use topcluster_protocol::terminal::PAYLOAD_SESSION;

use super::streams::Streams;
use super::{Node, Place, script};
use crate::processes::Spared;
use crate::terminal::Terminal;

/// A scheduler that ends a hold may signal the payload this much sooner than the keeper.
const SIGNAL_SKEW: Duration = Duration::from_millis(300);
/// Lets a filter such as `> >(tee log)` pass on the payload's last lines.
const LINGER: Duration = Duration::from_millis(200);
/// What Slurm gives a script by default, between SIGTERM at its time limit and SIGKILL.
const KILL_WAIT: Duration = Duration::from_secs(30);
const KILLED: u8 = 128 + libc::SIGKILL as u8;

/// `command` has the job's environment and directory. `daemons` are the `start` plans'.
pub(super) async fn run(
    node: &Node,
    payload: &Payload,
    command: Command,
    mut streams: Streams,
    daemons: &Spared,
) -> Exit {
    streams.speak().await;
    let program = command.get_program().to_owned();
    let exit = match start_and_wait(node, payload, command, &streams, daemons).await {
        Ok(exit) => exit,
        Err(error) => {
            node.advance(NodeReport::Started);
            streams.remarks.push(format!("cannot run `{}`: {error}", program.display()));
            Exit::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        }
    };
    if exit.code() == KILLED
        && matches!(node.place, Place::Guest(before) if OomKills::so_far() > before)
    {
        streams.remarks.push("the job was killed because it ran out of memory".into());
    }
    streams.finish().await;
    if exit.code() >= 128 {
        let _ = timeout(SIGNAL_SKEW, node.ended()).await;
    }
    exit
}

async fn start_and_wait(
    node: &Node,
    payload: &Payload,
    mut command: Command,
    streams: &Streams,
    daemons: &Spared,
) -> io::Result<Exit> {
    streams.attach(&mut command)?;
    let terminal =
        payload.setup.terminal.map(|it| Terminal::open(it.size, &mut command)).transpose()?;
    let (child, exit) = node.processes.spawn(command)?;
    node.advance(NodeReport::Started);
    let pid = Pid::from_raw(child.id().cast_signed());
    let work = supervise(node, payload, pid, exit, daemons);
    let Some(terminal) = terminal else { return Ok(work.await) };
    let master = |call| async {
        tokio::select! {
            reply = node.uplink.call(Call::Terminal { session: PAYLOAD_SESSION, call }) => reply,
            () = node.ended() => Err("the job was ended".into()),
        }
    };
    Ok(terminal.serve(pid, master, work).await)
}

async fn supervise(
    node: &Node,
    payload: &Payload,
    pid: Pid,
    exit: impl Future<Output = Exit>,
    daemons: &Spared,
) -> Exit {
    let mut exit = std::pin::pin!(exit);
    let script = payload.setup.script.as_ref();
    let time_is_up = async {
        let wall_time = payload.wall_time.unwrap_or(Duration::MAX);
        let warning = async {
            if let Some(warning) = script.and_then(|script| script.warning) {
                script::warn_in_time(warning, wall_time, pid, daemons).await;
            }
        };
        tokio::join!(sleep(wall_time), warning);
        // While the master is away, the hold's own limit still bounds the payload.
        let reply = node.uplink.call(Call::IsRetimed).await;
        if reply.is_ok_and(|reply| topcluster_protocol::unpack(&reply).unwrap_or(false)) {
            std::future::pending().await
        }
    };
    let known = tokio::select! {
        biased;
        exit = &mut exit => {
            node.processes.gone_within(LINGER, daemons).await;
            Some(exit)
        }
        () = time_is_up => Some(Exit::TimedOut),
        () = node.ended() => None,
    };
    if known == Some(Exit::TimedOut) && script.is_some() {
        tokio::select! {
            () = node.processes.end_within(KILL_WAIT, daemons) => {}
            () = node.ended() => {}
        }
    }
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
