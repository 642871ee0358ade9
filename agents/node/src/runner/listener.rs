//! Receives the scheduler's signals, and works out which processes they were meant for.
//!
//! Slurm takes the placeholder's shell for the job's script. The shell relays what it gets, so the
//! first keeper can tell the ways in which a signal is sent:
//!
//! ```text
//! scancel --batch   shell ----------- relay --> keeper            for the script
//! scancel --full    shell and keeper, then the relay              for its process group
//! scancel           the other keepers, and the `signals` step     for its steps
//! ```
//!
//! A SIGTERM may be any of these, or the allocation's end. Only the controller knows.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::task::Poll;

use futures_util::FutureExt;
use nix::unistd::getppid;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;
use topcluster_model::SaveCause;
use topcluster_protocol::allocation::{
    DIED_OF_SIGNAL, EndCause, RELAYED_SIGNALS, Signalling, relay_of,
};

use super::signal_step::SignalStep;
use crate::processes::Processes;
use crate::slurm::{ANSWER_LIMIT, Fate};

const TERM: u8 = libc::SIGTERM as u8;
/// Outside Slurm, any of these signals ends a runner.
pub(super) const FATAL: [u8; 3] = [libc::SIGHUP as u8, libc::SIGINT as u8, TERM];

pub(super) enum Role {
    /// The keeper that the shell of a Slurm placeholder has started.
    First { squeue: PathBuf, release: Option<u32>, tracks_group_only: bool },
    /// A task of that placeholder's step.
    Step { squeue: PathBuf },
    /// The child of an adopted job's script, which ends with that and not by a signal.
    BesideScript { squeue: Option<PathBuf>, release: Option<u32> },
    /// Another scheduler's keeper, or a guest's runner.
    Alone,
}

pub(super) struct Listener {
    role: Role,
    lines: Vec<SignalPair>,
    step: Option<SignalStep>,
    is_resumable: bool,
}

struct SignalPair {
    number: u8,
    direct: Signal,
    relayed: Signal,
}

#[derive(Clone, Copy)]
pub(super) struct ReceivedSignal {
    pub(super) number: u8,
    route: Route,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Direct,
    /// The scheduler signalled only the placeholder's shell.
    Relayed,
    Step,
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// With `may_be_the_end`, the controller did not say whether the allocation goes on.
    Pass { signalling: Option<Signalling>, may_be_the_end: bool },
    /// With `reached_all`, Slurm has sent its SIGTERM to every process on this host.
    End { reached_all: bool, cause: EndCause },
    /// A resumable job gets no signal for the end of its allocation.
    Save(SaveCause),
}

impl Listener {
    pub(super) fn new(role: Role) -> io::Result<Self> {
        let line = |number| {
            Ok(SignalPair { number, direct: listen(number)?, relayed: listen(relay_of(number))? })
        };
        let lines = RELAYED_SIGNALS.into_iter().map(line).collect::<io::Result<_>>()?;
        Ok(Self { role, lines, step: None, is_resumable: false })
    }

    /// A keeper needs this only if its job runs in a VM.
    pub(super) fn watch_steps(&mut self) {
        if let (Role::First { squeue, release, .. }, None) = (&self.role, &self.step) {
            self.step = Some(SignalStep::new(squeue.with_file_name("srun"), *release, true));
        }
    }

    /// Slurm tells only a job's steps that its grace time has begun, and such a job has no others.
    pub(super) fn watch_for_end(&mut self) {
        self.is_resumable = true;
        if let (
            Role::First { squeue, release, .. }
            | Role::BesideScript { squeue: Some(squeue), release },
            None,
        ) = (&self.role, &self.step)
        {
            self.step = Some(SignalStep::new(squeue.with_file_name("srun"), *release, false));
        }
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self, processes: &Processes) -> ReceivedSignal {
        let awaits_relay = matches!(self.role, Role::First { .. });
        let own = std::future::poll_fn(|context| {
            for SignalPair { number, direct, relayed } in &mut self.lines {
                let is_relayed = relayed.poll_recv(context).is_ready();
                // The script may be dying of the same SIGTERM, so a SIGTERM does not wait for the
                // relay.
                let is_direct = (is_relayed || !awaits_relay || *number == TERM)
                    && direct.poll_recv(context).is_ready();
                if is_relayed || is_direct {
                    let route = if is_direct { Route::Direct } else { Route::Relayed };
                    return Poll::Ready(ReceivedSignal { number: *number, route });
                }
            }
            Poll::Pending
        });
        tokio::select! {
            biased;
            received = own => received,
            Some(number) = async { self.step.as_mut()?.next(processes).await } => {
                ReceivedSignal { number, route: Route::Step }
            }
        }
    }

    pub(super) async fn interpret(
        &mut self,
        received: ReceivedSignal,
        processes: &Processes,
    ) -> Meaning {
        let ReceivedSignal { number, mut route } = received;
        let squeue = match &self.role {
            Role::First { squeue, .. } | Role::Step { squeue } => Some(squeue),
            Role::BesideScript { squeue, .. } => squeue.as_ref().filter(|_| self.is_resumable),
            Role::Alone => None,
        };
        let end = match (squeue, &self.role) {
            (Some(squeue), _) if number == TERM => {
                let answer = Fate::ask(|| run_question(squeue, processes)).await;
                let answer = answer.unwrap_or(Fate::Ends(EndCause::Cancellation));
                // By now the signal has also come the other way, if it was sent to both.
                let is_the_same = route != Route::Step || matches!(answer, Fate::Ends(_));
                for line in self.lines.iter_mut().filter(|line| is_the_same && line.number == TERM)
                {
                    if line.direct.recv().now_or_never().is_some() {
                        route = Route::Direct;
                    }
                    line.relayed.recv().now_or_never();
                }
                answer
            }
            (_, Role::Alone) if FATAL.contains(&number) => Fate::Ends(EndCause::Cancellation),
            _ => Fate::GoesOn,
        };
        if let Some(cause) = end.calls_for_save().filter(|_| self.is_resumable) {
            return Meaning::Save(cause);
        }
        let signalling = match (&self.role, end, route) {
            (Role::First { tracks_group_only, .. }, Fate::Ends(cause), _) => {
                let reached_all = route == Route::Direct && !tracks_group_only;
                return Meaning::End { reached_all, cause };
            }
            (_, Fate::Ends(cause), _) => return Meaning::End { reached_all: false, cause },
            (_, _, Route::Step) => Some(Signalling::Steps(number)),
            (Role::Step { .. } | Role::BesideScript { .. }, ..) => None,
            (Role::First { .. }, _, Route::Direct) => Some(Signalling::Group(number)),
            _ => Some(Signalling::Script(number)),
        };
        Meaning::Pass { signalling, may_be_the_end: end == Fate::Unknown }
    }

    /// With `died_of_signal`, the placeholder's shell is made to die as the payload did, so that
    /// Slurm's accounts show the signal.
    pub(super) async fn close(self, died_of_signal: bool) {
        if let Some(step) = self.step {
            step.end().await;
        }
        // A shell can lose its child's status if a signal comes with it, so its answer is awaited.
        if let (Role::First { .. }, true) = (self.role, died_of_signal)
            && let Ok(mut answer) = listen(DIED_OF_SIGNAL)
        {
            crate::processes::send(getppid().as_raw(), DIED_OF_SIGNAL);
            let _ = timeout(ANSWER_LIMIT, answer.recv()).await;
        }
    }
}

fn listen(number: u8) -> io::Result<Signal> {
    signal(SignalKind::from_raw(number.into()))
}

async fn run_question(squeue: &Path, processes: &Processes) -> io::Result<Option<String>> {
    let (child, exit) = processes.spawn(Fate::question(squeue))?;
    if exit.await.code() != 0 {
        return Ok(None);
    }
    let mut row = String::new();
    child.stdout.ok_or(io::ErrorKind::BrokenPipe)?.read_to_string(&mut row)?;
    Ok(Some(row))
}
