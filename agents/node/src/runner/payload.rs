//! Runs the payload, on rank 0, until nothing of it is left and the master has its output.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use nix::unistd::Pid;
use tokio::time::{sleep, timeout};
use topcluster_model::escaping::unescape;
use topcluster_model::{Exit, SchedulerKind};
use topcluster_protocol::allocation::{Allocation, EndCause};
use topcluster_protocol::node::{Call, NodeReport};
use topcluster_protocol::terminal::PAYLOAD_SESSION;

use super::node::{Ending, Node};
use super::signals::Execution;
use super::spawn::spawn;
use super::streams::Streams;
use crate::error::Doing;
use crate::own_image::{self, NotSaved};
use crate::processes::{self, GRACE, LINGER};
use crate::steps::ExecContext;
use crate::sync::lock;
use crate::terminal::Terminal;

/// A scheduler that ends a job may signal the payload this much sooner than the keeper.
const SIGNAL_SKEW: Duration = Duration::from_millis(300);
/// A warning that is overdue still lets the script set its trap.
const LEAST_WARNING_DELAY: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_secs(1);
const KILLED: u8 = 128 + libc::SIGKILL as u8;

pub(super) async fn run(job: &Execution<'_>, words: &[OsString], mut streams: Streams) -> Exit {
    let Execution { node, payload, context, .. } = *job;
    streams.write_notices().await;
    let mut exit = match start_and_wait(job, words, &streams).await {
        Ok(exit) => exit,
        Err(error) => {
            node.advance(NodeReport::Started);
            streams.notices.push(format!("cannot run `{}`: {error}", words[0].display()));
            Exit::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        }
    };
    if exit.code() == KILLED && node.oom_kills() > 0 {
        streams.notices.push("the job was killed because it ran out of memory".into());
    }
    if exit.code() >= 128 {
        let _ = timeout(SIGNAL_SKEW, node.ended()).await;
    }
    if let Some(file) = &payload.setup.save_image {
        let saved = save_image(job, file, exit).await;
        exit = if saved.is_err() && exit.code() == 0 { Exit::Code(1) } else { exit };
        streams.notices.push(saved.unwrap_or_else(|error| error.to_string()));
    }
    if payload.setup.script.as_ref().is_some_and(|script| script.dialect == SchedulerKind::Slurm) {
        streams.notices.extend(end_notice(node, context, exit));
    }
    streams.finish(node).await;
    node.settled().await;
    exit
}

async fn save_image(job: &Execution<'_>, file: &str, exit: Exit) -> Result<String, NotSaved> {
    own_image::should_save(exit, job.payload.setup.terminal.is_some_and(|it| it.size.is_some()))?;
    let file = PathBuf::from(unescape(file));
    tokio::select! {
        biased;
        () = job.node.ended() => Err(NotSaved::JobEnded),
        saved = tokio::task::spawn_blocking(move || own_image::save(&file)) => saved.doing("save it")?,
    }
}

async fn start_and_wait(
    job: &Execution<'_>,
    words: &[OsString],
    streams: &Streams,
) -> io::Result<Exit> {
    let Execution { node, payload, context, .. } = *job;
    let Some(terminal) = payload.setup.terminal else {
        let pid = spawn(words, context, streams.files())?;
        node.advance(NodeReport::Started);
        return Ok(supervise(job, pid, node.processes.exit_of(pid)).await);
    };
    let mut command = context.command(&words[0]);
    command.args(&words[1..]);
    streams.attach(&mut command)?;
    let terminal = Terminal::open(terminal.size, &mut command)?;
    let (child, exit) = node.processes.spawn(command)?;
    node.advance(NodeReport::Started);
    let pid = Pid::from_raw(child.id().cast_signed());
    let work = supervise(job, pid, exit);
    let master = |call| {
        node.unless_ended(node.uplink.ask(Call::Terminal { session: PAYLOAD_SESSION, call }))
    };
    Ok(terminal.serve(pid, master, work).await)
}

async fn supervise(job: &Execution<'_>, pid: Pid, exit: impl Future<Output = Exit>) -> Exit {
    let Execution { node, payload, daemons, .. } = *job;
    let mut exit = std::pin::pin!(exit);
    let time_is_up = async {
        let Some(wall_time) = payload.wall_time else { return std::future::pending().await };
        tokio::join!(run_for(wall_time), warn_in_time(job, pid));
        // While the master is away, the placeholder's time limit still bounds the payload.
        if node.uplink.ask(Call::IsRetimed).await.unwrap_or(false) {
            std::future::pending().await
        }
    };
    let mut time_is_up = std::pin::pin!(time_is_up);
    let mut step_signals = node.step_signals.subscribe();
    *lock(&node.payload) = Some(pid);
    let known = loop {
        tokio::select! {
            biased;
            exit = &mut exit => break Some(exit),
            () = &mut time_is_up => break Some(Exit::TimedOut),
            () = node.ended() => break None,
            Ok(signal) = step_signals.recv() => job.signal_steps(signal, true),
        }
    };
    *lock(&node.payload) = None;
    if known.is_none_or(|exit| exit == Exit::TimedOut) {
        // An interactive shell ignores SIGTERM.
        let is_batch = payload.setup.terminal.is_none() && !payload.is_service;
        let grace = if is_batch { node.kill_wait() } else { GRACE };
        job.terminate(pid, grace).await;
        node.processes.gone_within(LINGER, daemons).await;
        node.processes.kill(daemons).await;
    } else {
        node.settled().await;
        node.processes.gone_within(LINGER, daemons).await;
        node.processes.end_within(GRACE, daemons).await;
    }
    match known {
        Some(exit) => exit,
        None => timeout(LINGER, exit).await.unwrap_or(Exit::Code(KILLED)),
    }
}

/// Sends the script's `--signal` warning. Slurm sends it itself to a job that Slurm times.
async fn warn_in_time(job: &Execution<'_>, pid: Pid) {
    let Execution { node, payload, .. } = *job;
    let warning = payload.setup.script.as_ref().and_then(|script| script.warning);
    if let Some((warning, time)) = warning.zip(payload.wall_time) {
        // Only a Slurm placeholder is sure to have been granted extra time for preparing.
        let Allocation { rules, started, .. } = node.allocation();
        let started = started.filter(|_| rules.slurm_release.is_none());
        let used = started.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        run_for(time.saturating_sub(used + warning.ahead).max(LEAST_WARNING_DELAY)).await;
        match warning.to_script {
            true => processes::send(pid.as_raw(), warning.signal),
            false => job.signal_steps(warning.signal, false),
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
fn end_notice(node: &Node, context: &ExecContext, exit: Exit) -> Option<String> {
    let cause = match *node.ending.borrow() {
        _ if exit == Exit::TimedOut => EndCause::TimeLimit,
        Some(Ending::Signalled(_, cause)) => cause,
        Some(Ending::Finish) => EndCause::Cancellation,
        None => return None,
    };
    let variable = |name| Some(context.environment.get(OsStr::new(name))?.display());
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
