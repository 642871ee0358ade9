//! One instance, which is started again whenever it ends or fails its health check.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use topcluster_model::Exit;
use topcluster_model::service::{Health, Program};

use super::http::{self, GetError};
use super::proxy::{Backend, Proxy};
use super::shared::{Group, Shared};
use crate::error::{Cannot, Doing, warn};
use crate::sync::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// An instance that has run for this long is restarted after `FIRST_PAUSE` again.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const DRAIN_POLL: Duration = Duration::from_millis(50);
/// One slow answer must not shift an instance's load onto the others.
const FAILURES_IN_A_ROW: u32 = 3;
const CHECK_LIMIT: Duration = Duration::from_secs(5);
const FIRST_CHECK: Duration = Duration::from_millis(50);
/// With `Health::Process`, an instance is healthy once it has run this long.
const MIN_UPTIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Failures {
    pub(super) count: u32,
    pub(super) last: Option<String>,
}

pub(super) struct Instance {
    pub(super) number: usize,
    pub(super) program: Arc<Program>,
    pub(super) proxy: Arc<Proxy>,
    pub(super) failures: Arc<Mutex<Failures>>,
    pub(super) shared: Arc<Shared>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("it exited with code {}", .0.code())]
    Ended(Exit),
    #[error("it was not healthy within {0:?}: {1}")]
    NeverHealthy(Duration, CheckError),
    #[error("it failed its health check: {0}")]
    Unhealthy(CheckError),
    #[error(transparent)]
    System(#[from] Cannot),
}

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error("cannot connect to $PORT on 127.0.0.1: {0}")]
    Connect(io::Error),
    #[error("GET {0}: {1}")]
    Get(String, GetError),
    #[error("the command exited with code {}", .0.code())]
    Command(Exit),
    #[error("no answer in {CHECK_LIMIT:?}")]
    TimedOut,
    #[error(transparent)]
    System(#[from] Cannot),
}

impl Instance {
    pub(super) async fn keep_running(self, mut unwanted: oneshot::Receiver<()>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let start = Instant::now();
            let Err(failure) = self.run(&mut unwanted).await else { return };
            warn(format_args!("`{}` {} is restarted: {failure}", self.program.name, self.number));
            let count = lock(&self.failures).count.saturating_add(1);
            *lock(&self.failures) = Failures { count, last: Some(failure.to_string()) };
            self.shared.changed.notify_one();
            if start.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            if timeout(pause, &mut unwanted).await.is_ok() {
                return;
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    async fn run(&self, unwanted: &mut oneshot::Receiver<()>) -> Result<(), Failure> {
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.local_addr());
        let address = free.doing("find a free port")?;
        let (group, exit) = self.shared.spawn(self.command(&self.program.command, address))?;
        let backend = Arc::new(Backend { address, session: group.0 });
        let outcome = tokio::select! {
            biased;
            _ = unwanted => Ok(()),
            exit = exit => Err(Failure::Ended(exit)),
            failure = self.watch_health(&backend) => Err(failure),
        };
        self.proxy.remove(&backend);
        self.shared.changed.notify_one();
        if outcome.is_ok() {
            self.drain(&backend).await;
        }
        terminate(group).await;
        outcome
    }

    /// Adds the backend to the proxy once it is healthy, and returns when it no longer is.
    async fn watch_health(&self, backend: &Arc<Backend>) -> Failure {
        let (start, limit) = (Instant::now(), self.program.start_within);
        sleep(if self.program.health == Health::Process { MIN_UPTIME } else { FIRST_CHECK }).await;
        while let Err(reason) = self.check(backend.address).await {
            if start.elapsed() > limit {
                return Failure::NeverHealthy(limit, reason);
            }
            sleep((start.elapsed() / 4).min(self.shared.timing().interval)).await;
        }
        self.proxy.add(backend.clone());
        self.shared.changed.notify_one();
        let mut failures = 0;
        loop {
            sleep(self.shared.timing().interval).await;
            match self.check(backend.address).await {
                Ok(()) => failures = 0,
                Err(_) if failures + 1 < FAILURES_IN_A_ROW => failures += 1,
                Err(reason) => return Failure::Unhealthy(reason),
            }
        }
    }

    async fn check(&self, address: SocketAddr) -> Result<(), CheckError> {
        let check = async {
            match &self.program.health {
                Health::Process => Ok(()),
                Health::Port => {
                    TcpStream::connect(address).await.map(drop).map_err(CheckError::Connect)
                }
                Health::Http(path) => {
                    let url = format!("http://{address}{path}");
                    let answer = http::get(&self.shared, &url, CHECK_LIMIT).await;
                    answer.map(drop).map_err(|error| CheckError::Get(path.clone(), error))
                }
                Health::Command(script) => {
                    let (_group, exit) = self.shared.spawn(self.command(script, address))?;
                    match exit.await {
                        Exit::Code(0) => Ok(()),
                        exit => Err(CheckError::Command(exit)),
                    }
                }
            }
        };
        timeout(CHECK_LIMIT, check).await.unwrap_or(Err(CheckError::TimedOut))
    }

    /// Each open connection has a reference to its backend.
    async fn drain(&self, backend: &Arc<Backend>) {
        let start = Instant::now();
        while Arc::strong_count(backend) > 1 && start.elapsed() < self.shared.timing().drain {
            sleep(DRAIN_POLL).await;
        }
    }

    fn command(&self, script: &str, address: SocketAddr) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).envs(self.shared.variables.iter().cloned());
        command.envs(&self.program.environment).envs([
            ("PORT", address.port().to_string()),
            ("TOPCLUSTER_COMPONENT", self.program.name.clone()),
            ("TOPCLUSTER_INSTANCE", self.number.to_string()),
        ]);
        command
    }
}

/// The shell may end before its children do, so the whole group gets the grace period.
async fn terminate(group: Group) {
    let _ = killpg(group.0, Signal::SIGTERM);
    let all_gone = async {
        while killpg(group.0, None).is_ok() {
            sleep(DRAIN_POLL).await;
        }
    };
    let _ = timeout(GRACE, all_gone).await;
}
