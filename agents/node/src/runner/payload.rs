//! Runs the payload, on rank 0, until nothing of it is left and the master has its output.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use nix::unistd::Pid;
use tokio::time::{sleep, timeout};
use topcluster_model::Exit;
use topcluster_model::setup::Dialect;
use topcluster_protocol::allocation::{Allocation, EndCause};
use topcluster_protocol::node::{Call, NodeReport, Payload};
use topcluster_protocol::terminal::PAYLOAD_SESSION;

use super::signals::{self, Running, Unwarned};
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
/// A warning that is overdue still lets the script set its trap.
const LEAST_WARNING_DELAY: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_secs(1);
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
    if exit.code() >= 128 {
        let _ = timeout(SIGNAL_SKEW, node.ended()).await;
    }
    if payload.setup.script.as_ref().is_some_and(|script| script.dialect == Dialect::Slurm) {
        streams.remarks.extend(end_notice(node, setting, exit));
    }
    streams.finish().await;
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
        let Some(wall_time) = payload.wall_time else { return std::future::pending().await };
        tokio::join!(run_for(wall_time), warn_in_time(node, payload, &running));
        // While the master is away, the hold's own limit still bounds the payload.
        let reply = node.uplink.call(Call::IsRetimed).await;
        if reply.is_ok_and(|reply| topcluster_protocol::unpack(&reply).unwrap_or(false)) {
            std::future::pending().await
        }
    };
    let mut time_is_up = std::pin::pin!(time_is_up);
    let mut step_signals = node.step_signals.subscribe();
    *lock(&node.payload) = Some(running.pid);
    let known = loop {
        tokio::select! {
            biased;
            exit = &mut exit => break Some(exit),
            () = &mut time_is_up => break Some(Exit::TimedOut),
            () = node.ended() => break None,
            Ok(signal) = step_signals.recv() => running.signal_steps(signal),
        }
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

/// Slurm sends the signal itself to a job that it times.
async fn warn_in_time(node: &Node, payload: &Payload, running: &Running<'_>) {
    let warning = payload.setup.script.as_ref().and_then(|script| script.warning);
    if let Some((warning, time)) = warning.zip(payload.wall_time) {
        // Only a placeholder of Slurm's is sure to have been given the time that preparing took.
        let Allocation { rules, started, .. } = node.allocation();
        let started = started.filter(|_| rules.slurm_release.is_none());
        let used = started.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        run_for(time.saturating_sub(used + warning.ahead).max(LEAST_WARNING_DELAY)).await;
        match warning.to_script {
            true => signals::send(running.pid.as_raw(), warning.signal),
            false => running.signal_steps(warning.signal),
        }
    }
}

/// Sleeps, but not while the job is suspended: the clock goes on for a process that is stopped.
async fn run_for(mut left: Duration) {
    while !left.is_zero() {
        let began = Instant::now();
        sleep(left.min(TICK)).await;
        left = left.saturating_sub(began.elapsed().min(2 * TICK));
    }
}

/// Slurm's own line, which users and their tools look for.
fn end_notice(node: &Node, setting: &Setting, exit: Exit) -> Option<String> {
    let cause = match *node.ending.borrow() {
        _ if exit == Exit::TimedOut => EndCause::TimeLimit,
        Some(Ending::Signalled(_, cause)) => cause,
        Some(Ending::Finish) => EndCause::Cancellation,
        None => return None,
    };
    let variable = |name| Some(setting.environment.get(OsStr::new(name))?.display());
    let (job, host) = (variable("SLURM_JOB_ID")?, variable("SLURMD_NODENAME")?);
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    let cause = match cause {
        EndCause::TimeLimit => " DUE TO TIME LIMIT",
        EndCause::Preemption => " DUE TO PREEMPTION",
        EndCause::Requeue => " DUE TO JOB REQUEUE",
        EndCause::Cancellation => "",
    };
    Some(format!("*** JOB {job} ON {host} CANCELLED AT {time}{cause} ***"))
}

fn unwarned(node: &Node, payload: &Payload) -> Unwarned {
    let unwarned = match *node.ending.borrow() {
        Some(Ending::Signalled(unwarned, _)) => unwarned,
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
