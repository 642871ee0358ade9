//! The end of a session at which the command runs.

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::net::{TcpListener, UnixStream};
use tokio::time::sleep;
use topcluster_model::Exit;

use super::pmix;
use super::session::{Event, Session};
use super::wire::{ERROR, Frame, INPUT, OUTPUT, PMI, Run};
use crate::processes::{self, LINGER, Processes};
use crate::steps::Environment;
use crate::terminal;

impl Run {
    /// Writes the script that came along below `parent`, and puts its path among the words. It
    /// keeps its name, which is the default name of a job.
    pub(crate) fn place_script(&mut self, parent: &Path) -> io::Result<Option<TempDir>> {
        let Some((index, contents)) = self.script.take() else { return Ok(None) };
        let word = self.words.get_mut(index).ok_or(ErrorKind::InvalidInput)?;
        let directory = tempfile::Builder::new().prefix("topcluster-").tempdir_in(parent)?;
        let path = directory.path().join(Path::new(word).file_name().unwrap_or("script".as_ref()));
        let mut options = std::fs::File::options();
        options.write(true).create_new(true).mode(0o700).open(&path)?.write_all(&contents)?;
        *word = path.into();
        Ok(Some(directory))
    }
}

/// Tells the caller why its command does not run.
pub(crate) async fn refuse(session: Session, reason: impl std::fmt::Display, code: u8) {
    part(session, Exit::Code(code), Some(reason.to_string())).await;
}

/// Runs `command` for the caller at the other end. `aftermath` runs when it has exited, while its
/// streams still flow. It is told whether the command was sent SIGTERM, and may add a line to its errors.
pub(crate) async fn serve(
    mut session: Session,
    mut command: Command,
    run: &Run,
    processes: &Processes,
    aftermath: impl AsyncFnOnce(Pid, bool) -> Option<String>,
) {
    let (program, is_task) =
        (command.get_program().to_owned(), run.caller.as_ref().is_some_and(|it| it.is_task));
    let started = connect(&mut session, &mut command, run).await;
    let (ends, (child, exit)) = match started.and_then(|it| Ok((it, processes.spawn(command)?))) {
        Ok(started) => started,
        Err(error) => {
            let program = crate::interpreter::missing(program.as_ref()).unwrap_or(program);
            let reason = format!("cannot run `{}`: {error}", program.display());
            return refuse(session, reason, failure_code(&error, is_task)).await;
        }
    };
    let pid = Pid::from_raw(child.id().cast_signed());
    let Some((exit, was_terminated)) = ends.follow(&mut session, pid, exit).await else {
        match &run.caller {
            Some(caller) if caller.is_task => processes::kill_session(pid),
            Some(_) => _ = kill(pid, Signal::SIGKILL),
            None => {}
        }
        return;
    };
    let lost = async { while !matches!(session.next().await, Event::Lost) {} };
    let parting_words = tokio::select! {
        biased;
        words = aftermath(pid, was_terminated) => words,
        () = lost => None,
    };
    let mut lingered = std::pin::pin!(sleep(LINGER));
    let mut may_linger = run.caller.is_some();
    while session.is_sending() {
        tokio::select! {
            event = session.next() => if matches!(event, Event::Lost) { break },
            () = &mut lingered, if may_linger => {
                may_linger = false;
                session.drain();
            }
        }
    }
    part(session, exit, parting_words).await;
    if is_task {
        processes::kill_session(pid);
    }
}

/// Passes the caller's signals to a command that runs already, and tells it of the exit.
pub(crate) async fn watch(
    mut session: Session,
    pid: Pid,
    exit: impl Future<Output = Exit>,
    parting_words: impl FnOnce() -> Option<String>,
) {
    if let Some((exit, _)) =
        (Ends { terminal: None, pmix: None }).follow(&mut session, pid, exit).await
    {
        part(session, exit, parting_words()).await;
    }
}

async fn part(mut session: Session, exit: Exit, words: Option<String>) {
    if let Some(words) = words {
        session.send(Frame::Data(ERROR, format!("topcluster: {words}\n").into()));
    }
    session.send(Frame::Exited(exit));
    // Closing first, with input unread, would reset the connection and could lose the message.
    while !matches!(session.next().await, Event::Lost) {}
}

/// Slurm ends a task that it cannot start with the number of the error.
pub(crate) fn failure_code(error: &io::Error, is_task: bool) -> u8 {
    match error.raw_os_error().and_then(|number| u8::try_from(number).ok()) {
        Some(number) if is_task => number,
        _ if error.kind() == ErrorKind::NotFound => 127,
        _ => 126,
    }
}

/// What must be served while the command runs.
struct Ends {
    terminal: Option<OwnedFd>,
    pmix: Option<TcpListener>,
}

async fn connect(session: &mut Session, command: &mut Command, run: &Run) -> io::Result<Ends> {
    let terminal = run.terminal.map(|size| terminal::open_pseudo(size, command)).transpose()?;
    if let Some(terminal) = &terminal {
        session.receive_into(INPUT, Sender::from_owned_fd_unchecked(terminal.try_clone()?)?);
        session.send_from(OUTPUT, Receiver::from_owned_fd_unchecked(terminal.try_clone()?)?);
    } else {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let stderr = if run.merges_output {
            stdout.try_clone()?
        } else {
            let (error, stderr) = io::pipe()?;
            session.send_from(ERROR, Receiver::from_owned_fd(error.into())?);
            stderr
        };
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        session.receive_into(INPUT, Sender::from_owned_fd(input.into())?);
        session.send_from(OUTPUT, Receiver::from_owned_fd(output.into())?);
    }
    let mut ends = Ends { terminal, pmix: None };
    if !run.caller.as_ref().is_some_and(|caller| caller.is_task) {
        return Ok(ends);
    }
    let is_pmi = |name: &OsStr| name.as_bytes().starts_with(b"PMI");
    let variables = command.get_envs().filter(|(name, _)| is_pmi(name));
    let variables: Environment =
        variables.filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
    if variables.contains_key(OsStr::new("PMI_FD")) {
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        command.env("PMI_FD", theirs.as_raw_fd().to_string());
        // SAFETY: this makes one system call.
        unsafe {
            command
                .pre_exec(move || Ok(fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?))
        };
        session.join(PMI, ours);
    }
    if pmix::server(&variables).is_some() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        command.envs(pmix::redirected(&variables, listener.local_addr()?));
        ends.pmix = Some(listener);
    }
    Ok(ends)
}

impl Ends {
    /// Returns the exit and whether a SIGTERM came before it, or `None` if the caller goes first.
    async fn follow(
        self,
        session: &mut Session,
        pid: Pid,
        exit: impl Future<Output = Exit>,
    ) -> Option<(Exit, bool)> {
        let (mut exit, mut channel, mut was_terminated) = (std::pin::pin!(exit), PMI, false);
        loop {
            tokio::select! {
                exit = &mut exit => return Some((exit, was_terminated)),
                Some((connection, _)) = async { self.pmix.as_ref()?.accept().await.ok() } => {
                    channel += 1;
                    let _ = connection.set_nodelay(true);
                    session.send(Frame::Open(channel));
                    session.join(channel, connection);
                }
                event = session.next() => match (event, &self.terminal) {
                    (Event::Lost, _) => return None,
                    (Event::Frame(Frame::Signal { number, is_for_group }), _) => {
                        was_terminated |= number == libc::SIGTERM as u8;
                        processes::send(if is_for_group { -pid.as_raw() } else { pid.as_raw() }, number);
                    }
                    (Event::Frame(Frame::Resize(size)), Some(it)) => terminal::resize(it, size),
                    _ => {}
                },
            }
        }
    }
}
