//! The sandbox's PID 1. It builds the nodes, reaps orphans, and keeps each daemon running:
//!
//! ```text
//! Unstarted ──what it needs is up──▶ Running ──exits──▶ Ended
//!                                       ▲                 │ a pause is over, and
//!                                       └─────────────────┘ there is no NAME.hold
//! ```

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, setsid};

use super::daemons::{self, Daemon, MASTER, PROXY, STANDBY_PROXY, Service};
use super::error::{Context, Result, SandboxError};
use super::layout::{self, FRONT, RUN, STANDBY, SandboxDir};
use super::namespaces::Node;
use super::proxy::Endpoint;
use super::settings::Settings;
use super::{cgroups, filesystem, instance, network, programs};

const RESTART_PAUSE: Duration = Duration::from_millis(500);
const STOP_GRACE: Duration = Duration::from_secs(5);
const BUSY_TICK_MS: u16 = 20;
const IDLE_TICK_MS: u16 = 1000;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unstarted,
    Running(Pid),
    Ended(Instant),
}

struct Supervised {
    daemon: Daemon,
    command: Command,
    state: State,
}

struct Supervisor {
    daemons: Vec<Supervised>,
    signals: SignalFd,
    lock: File,
}

/// Writes a line to stdout once the nodes can be entered, and returns when the sandbox is to end.
pub fn supervise(dir: &Path) -> Result<()> {
    if std::process::id() != 1 {
        return Err(SandboxError::NotInit);
    }
    instance::close_inherited();
    let mask = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    mask.thread_block().to("block signals")?;
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals = SignalFd::with_flags(&mask, flags).to("watch signals")?;

    let dir = SandboxDir::new(dir)?;
    let lock = instance::claim(&dir)?;
    let settings = Settings::load(&dir)?.ok_or(SandboxError::NotInit)?;
    if settings.realistic {
        cgroups::enter(&dir)?;
    }
    let daemons = build(&dir, &settings)?;
    writeln!(std::io::stdout(), "built").to("report to `sandbox up`")?;
    Supervisor { daemons, signals, lock }.run()
}

fn build(dir: &SandboxDir, settings: &Settings) -> Result<Vec<Supervised>> {
    let programs = programs::find(settings)?;
    let machine = Arc::new(Node::current()?);
    let front = Arc::new(Node::create(FRONT)?);
    let dir = filesystem::set_up_front(dir, settings, &programs)?;
    network::set_up_front(settings)?;
    front.publish(FRONT)?;

    let mut nodes = HashMap::from([(FRONT.to_owned(), front.clone())]);
    for host in settings.hosts() {
        let node = Node::create(&host.name)?;
        filesystem::set_up_host(&dir, settings, &host)?;
        network::set_up_node(&host.name, network::host_address(host.number))?;
        front.enter().to("return to the front node")?;
        network::plug_in(&host.name, host.spec.delay_ms)?;
        node.publish(&host.name)?;
        nodes.insert(host.name, Arc::new(node));
    }

    let mut proxies = vec![(MASTER, PROXY, Endpoint::open()?)];
    if settings.standby {
        let node = Node::create(STANDBY)?;
        filesystem::set_up_standby(settings)?;
        network::set_up_node(STANDBY, network::STANDBY_ADDRESS)?;
        proxies.push((STANDBY, STANDBY_PROXY, Endpoint::open()?));
        front.enter().to("return to the front node")?;
        network::plug_in(STANDBY, 0)?;
        node.publish(STANDBY)?;
        nodes.insert(STANDBY.into(), Arc::new(node));
    }

    let supervised = |daemon: Daemon| {
        let node = daemon.node.as_ref().map_or(&machine, |name| &nodes[name]);
        let mut command = command(&dir, &daemon, node.clone())?;
        for (client, server, proxy) in &proxies {
            if daemon.name == *server {
                proxy.hand_to_server(&mut command)?;
            } else if daemon.name == *client {
                proxy.hand_to_client(&mut command);
            }
        }
        Ok(Supervised { daemon, command, state: State::Unstarted })
    };
    daemons::all(settings).into_iter().map(supervised).collect()
}

fn command(dir: &SandboxDir, daemon: &Daemon, node: Arc<Node>) -> Result<Command> {
    let mut words = daemon.command.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let log = || layout::append_to(&dir.log(&daemon.name));
    command.args(words).env_clear().env("PATH", layout::PATH).stdout(log()?).stderr(log()?);
    let detach = move || {
        node.enter()?;
        setsid()?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes system calls and nothing else.
    unsafe { command.pre_exec(detach) };
    Ok(command)
}

impl Supervisor {
    fn run(mut self) -> Result<()> {
        // With its directory deleted, nobody could find the sandbox to take it down.
        while self.lock.metadata().is_ok_and(|lock| lock.nlink() > 0) {
            self.daemons.iter_mut().for_each(Supervised::start_if_due);
            let settled = self.daemons.iter().all(|each| each.pid().is_some());
            if self.wait(if settled { IDLE_TICK_MS } else { BUSY_TICK_MS })? {
                break;
            }
        }
        self.stop()
    }

    /// Lets the daemons save their state. Whatever is left ends with this process.
    fn stop(mut self) -> Result<()> {
        let deadline = Instant::now() + STOP_GRACE;
        for pid in self.daemons.iter().rev().filter_map(Supervised::pid) {
            kill(pid, Signal::SIGTERM).to("stop a daemon")?;
        }
        while self.daemons.iter().any(|each| each.pid().is_some()) && Instant::now() < deadline {
            self.wait(BUSY_TICK_MS)?;
        }
        Ok(())
    }

    /// Waits for a signal, reaps, and says whether it was told to stop.
    fn wait(&mut self, milliseconds: u16) -> Result<bool> {
        let mut watched = [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        poll(&mut watched, milliseconds).to("wait for signals")?;
        let signal = self.signals.read_signal().to("read a signal")?;
        loop {
            let (pid, how) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, format!("exited with code {code}")),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, format!("died of {signal}")),
                _ => break,
            };
            if let Some(ended) = self.daemons.iter_mut().find(|each| each.pid() == Some(pid)) {
                ended.record_end(&how);
            }
        }
        Ok(signal.is_some_and(|signal| signal.ssi_signo == Signal::SIGTERM as u32))
    }
}

impl Supervised {
    fn pid(&self) -> Option<Pid> {
        match self.state {
            State::Running(pid) => Some(pid),
            _ => None,
        }
    }

    fn file(&self, extension: &str) -> PathBuf {
        Path::new(RUN).join(format!("{}.{extension}", self.daemon.name))
    }

    fn start_if_due(&mut self) {
        let due = match self.state {
            State::Unstarted => self.daemon.after.iter().all(Service::is_offered),
            State::Running(_) => false,
            State::Ended(at) => at.elapsed() >= RESTART_PAUSE && !self.file("hold").exists(),
        };
        if !due {
            return;
        }
        match self.command.spawn().map(|child| child.id()) {
            Ok(pid) => {
                self.state = State::Running(Pid::from_raw(pid.cast_signed()));
                self.publish("pid", &pid.to_string());
            }
            Err(error) => self.record_end(&format!("cannot start: {error}")),
        }
    }

    fn record_end(&mut self, how: &str) {
        self.state = State::Ended(Instant::now());
        self.log(how);
        fs::remove_file(self.file("pid")).ok();
        self.publish("ended", how);
    }

    /// Readers see the whole line or no file.
    fn publish(&self, extension: &str, line: &str) {
        let draft = self.file("draft");
        let written = fs::write(&draft, format!("{line}\n"));
        if let Err(error) = written.and_then(|()| fs::rename(draft, self.file(extension))) {
            self.log(&format!("has no {extension} file: {error}"));
        }
    }

    /// A full disk must not end the sandbox, as `eprintln!` would.
    fn log(&self, event: &str) {
        writeln!(std::io::stderr(), "{} {event}", self.daemon.name).ok();
    }
}
