//! Runs the payload, on rank 0, until nothing of it is left and the master has its output.

use std::io::{self, ErrorKind};
use std::process::Command;
use std::time::{Duration, SystemTime};

use nix::unistd::Pid;
use tokio::time::{sleep, timeout};
use topcluster_model::Exit;
use topcluster_model::setup::TimeWarning;
use topcluster_protocol::allocation::Allocation;
use topcluster_protocol::node::{Call, NodeReport, Payload};
use topcluster_protocol::terminal::PAYLOAD_SESSION;

use super::signals::{Running, Unwarned};
use super::streams::Streams;
use super::{Ending, Node, Place};
use crate::lock;
use crate::processes::{GRACE, Spared};
use crate::steps::Setting;
use crate::terminal::Terminal;

/// A scheduler that ends a hold may signal the payload this much sooner than the keeper.
const SIGNAL_SKEW: Duration = Duration::from_millis(300);
/// Lets a filter such as `> >(tee log)` pass on the payload's last lines.
const LINGER: Duration = Duration::from_millis(200);
const KILLED: u8 = 128 + libc::SIGKILL as u8;

/// `command` has the job's environment and directory. `daemons` are the `start` plans'.
pub(super) async fn run(
    node: &Node,
    payload: &Payload,
    setting: &Setting,
    command: Command,
    mut streams: Streams,
    daemons: &Spared,
) -> Exit {
    streams.speak().await;
    let program = command.get_program().to_owned();
    let exit = match start_and_wait(node, payload, setting, command, &streams, daemons).await {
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
    node.settled().await;
    exit
}

async fn start_and_wait(
    node: &Node,
    payload: &Payload,
    setting: &Setting,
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
    let running = Running { pid, setting, processes: &node.processes, daemons };
    let work = supervise(node, payload, running, exit);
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
    running: Running<'_>,
    exit: impl Future<Output = Exit>,
) -> Exit {
    let mut exit = std::pin::pin!(exit);
    let time_is_up = async {
        let wall_time = payload.wall_time.unwrap_or(Duration::MAX);
        tokio::join!(sleep(wall_time), warn_in_time(node, payload, &running));
        // While the master is away, the hold's own limit still bounds the payload.
        let reply = node.uplink.call(Call::IsRetimed).await;
        if reply.is_ok_and(|reply| topcluster_protocol::unpack(&reply).unwrap_or(false)) {
            std::future::pending().await
        }
    };
    *lock(&node.payload) = Some(running.pid);
    let known = tokio::select! {
        biased;
        exit = &mut exit => Some(exit),
        () = time_is_up => Some(Exit::TimedOut),
        () = node.ended() => None,
    };
    *lock(&node.payload) = None;
    if known.is_none_or(|exit| exit == Exit::TimedOut) {
        // An interactive shell ignores SIGTERM.
        let is_batch = payload.setup.terminal.is_none() && !payload.is_service;
        let grace = if is_batch { node.kill_wait() } else { GRACE };
        running.terminate(unwarned(node, payload), grace).await;
        node.processes.gone_within(LINGER, running.daemons).await;
        node.processes.kill(running.daemons).await;
    } else {
        node.settled().await;
        node.processes.gone_within(LINGER, running.daemons).await;
        node.processes.end(running.daemons).await;
    }
    match known {
        Some(exit) => exit,
        None => timeout(LINGER, exit).await.unwrap_or(Exit::Code(KILLED)),
    }
}

/// Slurm sends the signal itself, but knows nothing of the steps in a guest.
async fn warn_in_time(node: &Node, payload: &Payload, running: &Running<'_>) {
    let Allocation { rules, started, .. } = node.allocation();
    let is_slurms = |warning: &TimeWarning| {
        rules.slurm_release.is_some() && (warning.to_script || matches!(node.place, Place::Host))
    };
    let Some(script) = &payload.setup.script else { return };
    // A placeholder of Slurm's is given time for its VMs, which its job does not lose.
    let start = started.filter(|_| rules.slurm_release.is_none()).unwrap_or_else(SystemTime::now);
    if let (Some(warning), Some(time)) =
        (script.warning.filter(|it| !is_slurms(it)), script.wall_time)
    {
        running.warn_in_time(warning, start + time).await;
    }
}

fn unwarned(node: &Node, payload: &Payload) -> Unwarned {
    let unwarned = match *node.ending.borrow() {
        Some(Ending::Signalled(unwarned)) => unwarned,
        _ if node.allocation().rules.spares_children => Unwarned::ScriptAndSteps,
        _ => Unwarned::All,
    };
    let is_script = payload.setup.script.is_some();
    if is_script || unwarned == Unwarned::Nobody { unwarned } else { Unwarned::All }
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
