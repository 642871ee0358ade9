//! Hears the scheduler's signals, and works out whom it meant.
//!
//! Slurm takes the placeholder's shell for the job's script. The shell relays what it gets, so the
//! first keeper can tell the two ways in which a signal is sent:
//!
//! ```text
//! scancel --batch   shell ----------- relay --> keeper            for the script
//! scancel --full    shell and keeper, then the relay              for its process group
//! scancel           steps, and so the other keepers               for neither
//! ```
//!
//! A SIGTERM may be any of these, or the allocation's end. Only the controller knows.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;
use topcluster_protocol::allocation::{RELAYED_SIGNALS, Signalling, relay_of};

use crate::processes::Processes;

const TERM: u8 = libc::SIGTERM as u8;
/// With these, anything but Slurm ends a runner.
const FATAL: [u8; 3] = [libc::SIGHUP as u8, libc::SIGINT as u8, TERM];
/// A controller that is silent for this long counts as having ended the allocation.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub(super) enum Role {
    /// The keeper that the shell of a Slurm placeholder has started.
    First { squeue: PathBuf, tracks_group_only: bool },
    /// A task of that placeholder's step.
    Step { squeue: PathBuf },
    /// Another scheduler's keeper, or a guest's runner.
    Alone,
}

pub(super) struct Listener {
    role: Role,
    lines: Vec<Line>,
}

struct Line {
    number: u8,
    direct: Signal,
    relayed: Signal,
}

#[derive(Clone, Copy)]
pub(super) struct Heard {
    number: u8,
    /// Whether the scheduler signalled the runner itself, and not only the shell.
    is_direct: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Nothing,
    Pass(Signalling),
    /// With `reached_all`, Slurm has sent its SIGTERM to every process on this host.
    End {
        reached_all: bool,
    },
}

impl Heard {
    pub(super) fn may_be_the_end(self) -> bool {
        FATAL.contains(&self.number)
    }
}

impl Listener {
    pub(super) fn new(role: Role) -> io::Result<Self> {
        let listen = |number: u8| signal(SignalKind::from_raw(number.into()));
        let line = |number| {
            Ok(Line { number, direct: listen(number)?, relayed: listen(relay_of(number))? })
        };
        Ok(Self { role, lines: RELAYED_SIGNALS.into_iter().map(line).collect::<io::Result<_>>()? })
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Heard {
        let awaits_relay = matches!(self.role, Role::First { .. });
        std::future::poll_fn(|context| {
            for Line { number, direct, relayed } in &mut self.lines {
                let is_relayed = relayed.poll_recv(context).is_ready();
                // The script may be dying of the same SIGTERM, so that cannot wait for the shell.
                let is_direct = (is_relayed || !awaits_relay || *number == TERM)
                    && direct.poll_recv(context).is_ready();
                if is_relayed || is_direct {
                    return Poll::Ready(Heard { number: *number, is_direct });
                }
            }
            Poll::Pending
        })
        .await
    }

    pub(super) async fn interpret(&mut self, heard: Heard, processes: &Processes) -> Meaning {
        let Heard { number, mut is_direct } = heard;
        let ends = match &self.role {
            Role::First { squeue, .. } | Role::Step { squeue } if number == TERM => {
                let answer = timeout(ANSWER_LIMIT, still_runs(squeue, processes)).await;
                // By now the signal has also come the other way, if it was sent to both.
                for line in self.lines.iter_mut().filter(|line| line.number == TERM) {
                    is_direct |= line.direct.recv().now_or_never().is_some();
                    line.relayed.recv().now_or_never();
                }
                !matches!(answer, Ok(Ok(true)))
            }
            Role::First { .. } | Role::Step { .. } => false,
            Role::Alone => FATAL.contains(&number),
        };
        match self.role {
            Role::First { tracks_group_only, .. } if ends => {
                Meaning::End { reached_all: is_direct && !tracks_group_only }
            }
            _ if ends => Meaning::End { reached_all: false },
            Role::First { .. } if is_direct => Meaning::Pass(Signalling::Group(number)),
            Role::First { .. } | Role::Alone => Meaning::Pass(Signalling::Script(number)),
            Role::Step { .. } => Meaning::Nothing,
        }
    }
}

/// A job that is being pre-empted still runs during its grace time, but will not get to its end.
async fn still_runs(squeue: &Path, processes: &Processes) -> io::Result<bool> {
    let mut command = Command::new(squeue);
    let configuration = std::env::vars_os().filter(|(name, _)| name == "SLURM_CONF");
    command.env_clear().envs(configuration).stdout(Stdio::piped()).stderr(Stdio::null());
    command.args(["--noheader", "--Format=State,PreemptTime", "--jobs"]);
    command.arg(std::env::var_os("SLURM_JOB_ID").unwrap_or_default());
    let (child, exit) = processes.spawn(command)?;
    exit.await;
    let mut answer = String::new();
    child.stdout.ok_or(io::ErrorKind::BrokenPipe)?.read_to_string(&mut answer)?;
    Ok(answer.split_whitespace().eq(["RUNNING", "N/A"]))
}
