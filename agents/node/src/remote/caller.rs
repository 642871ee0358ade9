//! The end of a session at which a process stands in for the command: with its input, output,
//! terminal and signals.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, FromRawFd, RawFd};

use nix::sys::stat::fstat;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::net::{TcpStream, UnixStream};
use topcluster_model::Exit;

use super::pmix;
use super::session::{Event, Session};
use super::wire::{ERROR, Frame, INPUT, OUTPUT, PMI, Run};
use crate::relayed_signals::RelayedSignals;
use crate::steps::Environment;
use crate::terminal;

const WINDOW_CHANGED: u8 = libc::SIGWINCH as u8;

#[derive(Default)]
pub(crate) struct Attachment {
    /// Input that is read is gone, whether the command wants it or not.
    pub(crate) passes_input: bool,
    /// Whether the command gets a terminal if this process has one.
    pub(crate) passes_terminal: bool,
    pub(crate) signals: Option<RelayedSignals>,
}

/// Returns `None` if the connection is lost.
pub(crate) async fn call(
    mut session: Session,
    mut run: Run,
    attachment: Attachment,
) -> Option<Exit> {
    let Attachment { passes_input, passes_terminal, mut signals } = attachment;
    let has_terminal = passes_terminal && io::stdin().is_terminal() && io::stdout().is_terminal();
    let _raw = has_terminal.then(RawMode::enter);
    run.terminal = has_terminal.then(|| terminal::size(io::stdout()));
    let file = |stream: &dyn AsFd| fstat(stream.as_fd()).ok().map(|it| (it.st_dev, it.st_ino));
    run.merges_output = file(&io::stdout()) == file(&io::stderr());
    let task = run.caller.as_ref().filter(|caller| caller.is_task).map(|it| it.environment());
    let task = task.unwrap_or_default();

    session.send(Frame::Run(Box::new(run)));
    match passes_input {
        true => session.send_from(INPUT, tokio::io::stdin()),
        false => session.send(Frame::End(INPUT)),
    }
    session.receive_into(OUTPUT, tokio::io::stdout());
    session.receive_into(ERROR, tokio::io::stderr());
    if let Some(socket) = pmi_socket(&task) {
        session.join(PMI, socket);
    }
    let exit = loop {
        let event = tokio::select! {
            event = session.next() => event,
            Some((number, is_for_group)) = async { Some(signals.as_mut()?.next().await) } => {
                session.send(match number {
                    WINDOW_CHANGED if has_terminal => Frame::Resize(terminal::size(io::stdout())),
                    _ => Frame::Signal { number, is_for_group },
                });
                continue;
            }
        };
        match event {
            Event::Frame(Frame::Exited(exit)) => break Some(exit),
            Event::Frame(Frame::Open(channel)) if channel > PMI => match pmix_socket(&task).await {
                Some(socket) => session.join(channel, socket),
                None => session.send(Frame::End(channel)),
            },
            Event::Lost => break None,
            _ => {}
        }
    };
    session.flush().await;
    exit
}

/// Stands in for a command that has files of its own. It gets only the signals that `passes` allows.
pub(crate) async fn call_lasting(
    mut session: Session,
    run: Run,
    mut signals: RelayedSignals,
    passes: impl AsyncFn(u8) -> bool,
) -> Option<Exit> {
    session.send(Frame::Run(Box::new(run)));
    session.receive_into(ERROR, tokio::io::stderr());
    loop {
        tokio::select! {
        event = session.next() => if let ControlFlow::Break(exit) = session.end_at(event).await { return exit },
        (number, is_for_group) = signals.next() => if passes(number).await {
            session.send(Frame::Signal { number, is_for_group });
        },
        }
    }
}

fn pmi_socket(task: &Environment) -> Option<UnixStream> {
    let number: RawFd = task.get(std::ffi::OsStr::new("PMI_FD"))?.to_str()?.parse().ok()?;
    // Our own descriptors are closed on exec, so one that is not was inherited.
    // SAFETY: this only reads the descriptor's flags.
    let is_inherited = number > 2 && unsafe { libc::fcntl(number, libc::F_GETFD) } == 0;
    // SAFETY: the descriptor is open, and nothing else in this process uses it.
    let socket =
        is_inherited.then(|| unsafe { std::os::unix::net::UnixStream::from_raw_fd(number) })?;
    socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)).ok()
}

async fn pmix_socket(task: &Environment) -> Option<TcpStream> {
    let socket = TcpStream::connect(pmix::server(task)?).await.ok()?;
    socket.set_nodelay(true).ok().and(Some(socket))
}

/// While this lasts, the command's own terminal interprets the keys.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let usual = tcgetattr(io::stdin()).ok()?;
        let mut raw = usual.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).ok().and(Some(Self(usual)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
