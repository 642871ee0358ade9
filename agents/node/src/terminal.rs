//! Joins a process to a user's terminal, by calls to the master.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, setsid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::time::{Instant, sleep, timeout};
use topcluster_model::setup::{TerminalInput, WindowSize};
use topcluster_protocol::terminal::{TerminalCall, TerminalReply};

use crate::processes::GRACE;
use crate::uplink::CallError;

/// How long the user may be detached, for example while the master restarts.
const TIMEOUT: Duration = Duration::from_secs(60);
const ABSENCE_PAUSE: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 64 << 10;
const END_OF_FILE: u8 = 4;

nix::ioctl_read_bad!(get_window_size, libc::TIOCGWINSZ, Winsize);
nix::ioctl_write_ptr_bad!(set_window_size, libc::TIOCSWINSZ, Winsize);
nix::ioctl_write_int_bad!(take_control, libc::TIOCSCTTY);

pub(crate) struct Terminal {
    input: Sender,
    output: Receiver,
    is_pseudo: bool,
}

impl Terminal {
    /// With a size, `command` gets a pseudo-terminal. Otherwise it gets pipes for its input and
    /// output, and keeps its error stream.
    pub(crate) fn open(size: Option<WindowSize>, command: &mut Command) -> io::Result<Self> {
        let (input, output): (OwnedFd, OwnedFd) = match size {
            Some(size) => {
                let master = open_pseudo(size, command)?;
                (master.try_clone()?, master)
            }
            None => {
                let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
                command.stdin(stdin).stdout(stdout);
                (input.into(), output.into())
            }
        };
        for end in [&input, &output] {
            fcntl(end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self {
            input: Sender::from_owned_fd_unchecked(input)?,
            output: Receiver::from_owned_fd_unchecked(output)?,
            is_pseudo: size.is_some(),
        })
    }

    /// Carries input and output while `work` lasts, which must leave nothing of the session that
    /// `leader` leads. If the user stays away, that session is hung up.
    pub(crate) async fn serve<T, F: Future<Output = Result<TerminalReply, CallError>>>(
        self,
        leader: Pid,
        master: impl Fn(TerminalCall) -> F,
        work: impl Future<Output = T>,
    ) -> T {
        let Self { input, output, is_pseudo } = self;
        let (ended, mut has_ended) = tokio::sync::watch::channel(false);
        let typing = async {
            pass_input(input, is_pseudo, &master).await;
            let _ = killpg(leader, Signal::SIGHUP);
            sleep(GRACE).await;
            let _ = killpg(leader, Signal::SIGKILL);
            std::future::pending().await
        };
        let working = async {
            let result = tokio::select! {
                result = work => result,
                never = typing => never,
            };
            ended.send_replace(true);
            result
        };
        let printing = async {
            let overdue = async {
                let _ = has_ended.wait_for(|ended| *ended).await.map(drop);
                sleep(TIMEOUT).await;
            };
            tokio::select! {
                _ = pass_output(output, &master) => {}
                () = overdue => {}
            }
        };
        let (result, ()) = tokio::join!(working, printing);
        let _ = timeout(GRACE, master(TerminalCall::Close)).await;
        result
    }
}

/// Gives `command` a new terminal, and returns its other end, which does not block.
pub(crate) fn open_pseudo(size: WindowSize, command: &mut Command) -> io::Result<OwnedFd> {
    let pair = openpty(&winsize(size), None)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    fcntl(&pair.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    command.stdin(pair.slave.try_clone()?).stdout(pair.slave.try_clone()?).stderr(pair.slave);
    // SAFETY: only system calls, on the standard input that was just set.
    unsafe { command.pre_exec(|| Ok(setsid().and_then(|_| take_control(0, 0)).map(drop)?)) };
    Ok(pair.master)
}

pub(crate) fn size(terminal: impl AsFd) -> WindowSize {
    let mut size = winsize(WindowSize { rows: 24, columns: 80 });
    // SAFETY: the descriptor is open, and the size outlives the call.
    let _ = unsafe { get_window_size(terminal.as_fd().as_raw_fd(), &raw mut size) };
    WindowSize { rows: size.ws_row, columns: size.ws_col }
}

pub(crate) fn resize(terminal: impl AsFd, size: WindowSize) {
    // SAFETY: the descriptor is open, and the size outlives the call.
    let _ = unsafe { set_window_size(terminal.as_fd().as_raw_fd(), &winsize(size)) };
}

fn winsize(WindowSize { rows, columns }: WindowSize) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

/// Repeats a call until it has a result. Returns `None` if the user stays detached.
async fn call_until_ready<F: Future<Output = Result<TerminalReply, CallError>>>(
    master: &impl Fn(TerminalCall) -> F,
    call: TerminalCall,
) -> Option<TerminalReply> {
    let mut absent_since = None;
    loop {
        match master(call.clone()).await.ok()? {
            TerminalReply::NotYet => absent_since = None,
            TerminalReply::Absent => {
                if absent_since.get_or_insert_with(Instant::now).elapsed() > TIMEOUT {
                    return None;
                }
                sleep(ABSENCE_PAUSE).await;
            }
            reply => return Some(reply),
        }
    }
}

async fn pass_input<F: Future<Output = Result<TerminalReply, CallError>>>(
    into: Sender,
    is_pseudo: bool,
    master: &impl Fn(TerminalCall) -> F,
) {
    let (mut into, mut received) = (Some(into), 0);
    while let Some(TerminalReply::Input { mark, input }) =
        call_until_ready(master, TerminalCall::Read { received }).await
    {
        received = mark;
        let Some(open) = &mut into else { continue };
        // A process that has closed its input is not told anything more.
        match input {
            TerminalInput::Typed(keys) => _ = open.write_all(&keys).await,
            TerminalInput::Ended if is_pseudo => _ = open.write_all(&[END_OF_FILE]).await,
            TerminalInput::Ended => into = None,
            TerminalInput::Resized(size) => resize(open, size),
        }
    }
}

/// The end of a pseudo-terminal shows as an error, and that of a pipe as an empty read.
async fn pass_output<F: Future<Output = Result<TerminalReply, CallError>>>(
    mut from: Receiver,
    master: &impl Fn(TerminalCall) -> F,
) -> Option<()> {
    for number in 1.. {
        let mut data = Vec::with_capacity(READ_BYTES);
        from.read_buf(&mut data).await.ok().filter(|count| *count > 0)?;
        call_until_ready(master, TerminalCall::Write { number, data: data.into() }).await?;
    }
    None
}
