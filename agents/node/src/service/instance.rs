//! One instance, which is started again whenever it ends or fails its health check.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use topcluster_model::Exit;
use topcluster_model::service::Program;

use super::Shared;
use super::proxy::{Backend, Proxy};
use crate::{Cannot, Doing, lock, warn};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Also how long an instance must have run for its next failure to count as a first.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const DRAIN_POLL: Duration = Duration::from_millis(50);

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
pub(super) enum Failure {
    #[error("it exited with code {}", .0.code())]
    Ended(Exit),
    #[error("it was not healthy within {0:?}: {1}")]
    NeverHealthy(Duration, String),
    #[error("it failed its health check: {0}")]
    Unhealthy(String),
    #[error(transparent)]
    System(#[from] Cannot),
}

/// A process group, which is killed when this is dropped.
pub(super) struct Group(pub(super) Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

impl Shared {
    pub(super) fn spawn(
        &self,
        command: Command,
    ) -> Result<(Group, impl Future<Output = Exit> + use<>), Cannot> {
        let action = format!("run {}", command.get_program().display());
        let (child, exit) = self.processes.spawn(command).doing(action)?;
        Ok((Group(Pid::from_raw(child.id().cast_signed())), exit))
    }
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
            self.shared.news.notify_one();
            if start.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            if timeout(pause, &mut unwanted).await.is_ok() {
                return;
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// Succeeds when the instance has been stopped because it is no longer wanted.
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
        self.shared.news.notify_one();
        if outcome.is_ok() {
            self.drain(&backend).await;
        }
        terminate(group).await;
        outcome
    }

    /// Each open connection has a reference to its backend.
    async fn drain(&self, backend: &Arc<Backend>) {
        let start = Instant::now();
        while Arc::strong_count(backend) > 1 && start.elapsed() < self.shared.pace().drain {
            sleep(DRAIN_POLL).await;
        }
    }

    pub(super) fn command(&self, script: &str, address: SocketAddr) -> Command {
        let mut command = self.shared.shell(script);
        command.envs(&self.program.environment).envs([
            ("PORT", address.port().to_string()),
            ("TOPCLUSTER_COMPONENT", self.program.name.clone()),
            ("TOPCLUSTER_INSTANCE", self.number.to_string()),
        ]);
        command
    }
}

/// The shell may end before its children do, so it is the whole group that has the grace.
async fn terminate(group: Group) {
    let _ = killpg(group.0, Signal::SIGTERM);
    let all_gone = async {
        while killpg(group.0, None).is_ok() {
            sleep(DRAIN_POLL).await;
        }
    };
    let _ = timeout(GRACE, all_gone).await;
}
