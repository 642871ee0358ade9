use std::path::PathBuf;
use std::time::Duration;

use futures_util::{SinkExt, Stream, StreamExt};
use nix::unistd::{Uid, User};
use tempfile::TempDir;
use tokio::io::{DuplexStream, duplex};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use topcluster_model::{AttemptId, Exit, JobId, Keeper, NodeId};
use topcluster_protocol::host::{HostReport, HostToMaster, MasterToHost};
use topcluster_protocol::node::{AgentToWorker, NodeOrder, NodeReport, WorkerToAgent};
use topcluster_protocol::{FrameError, Link, link};
use topcluster_relay::{Applications, Machines, RelayError, Settings, Uplink, serve};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) type KeeperLink = Link<UnixStream, AgentToWorker, WorkerToAgent>;

pub(crate) const ATTEMPT: AttemptId = AttemptId { job: JobId(1), number: 2 };
pub(crate) const NODE: NodeId = NodeId { attempt: ATTEMPT, rank: 0 };

pub(crate) fn me() -> String {
    let uid = Uid::effective();
    User::from_uid(uid).unwrap().map_or(uid.to_string(), |user| user.name)
}

pub(crate) fn reported(report: NodeReport) -> HostToMaster {
    HostToMaster::Report { node: NODE, report }
}

pub(crate) fn left() -> HostToMaster {
    HostToMaster::KeeperLeft { attempt: ATTEMPT, user: me() }
}

pub(crate) async fn next<T>(
    link: &mut (impl Stream<Item = Result<T, FrameError>> + Unpin),
) -> Option<T> {
    timeout(TIMEOUT, link.next()).await.unwrap()?.ok()
}

pub(crate) async fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let found = async {
        loop {
            match look() {
                Some(found) => return found,
                None => sleep(Duration::from_millis(5)).await,
            }
        }
    };
    timeout(TIMEOUT, found).await.unwrap()
}

pub(crate) fn settings(directory: &TempDir) -> Settings {
    let path = |name| directory.path().join(name);
    Settings {
        name: "host1".into(),
        os: None,
        socket: path("host.sock"),
        node_agent: vec!["/bin/sh".into(), path("agent.sh").to_str().unwrap().into()],
        state_dir: path("state"),
        applications: Some(Applications { prefix: path("apps"), build_account: None }),
        preinstalled: tokio::sync::watch::channel(Vec::new()).1,
    }
}

pub(crate) struct Harness {
    pub(crate) directory: TempDir,
    master: Link<DuplexStream, HostToMaster, MasterToHost>,
    agent: JoinHandle<Result<(), RelayError>>,
}

impl Harness {
    pub(crate) async fn new(machines: Option<Machines>) -> Self {
        let mut harness = Self::start(tempfile::tempdir().unwrap(), machines);
        harness.hello().await;
        harness
    }

    pub(crate) fn start(directory: TempDir, machines: Option<Machines>) -> Self {
        let (near, far) = duplex(64 << 10);
        let agent = tokio::spawn(serve(settings(&directory), Uplink::InProcess(far), machines));
        Self { directory, master: link(near), agent }
    }

    pub(crate) async fn stop(self) -> TempDir {
        drop(self.master);
        self.agent.await.unwrap().unwrap();
        self.directory
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) async fn send(&mut self, message: MasterToHost) {
        self.master.send(message).await.unwrap();
    }

    pub(crate) async fn order(&mut self, order: NodeOrder) {
        self.send(MasterToHost::Order { node: NODE, vm: None, owner: me(), order }).await;
    }

    pub(crate) async fn hear(&mut self) -> HostToMaster {
        loop {
            match next(&mut self.master).await.unwrap() {
                HostToMaster::Ping => {}
                message => return message,
            }
        }
    }

    pub(crate) async fn hello(&mut self) -> HostReport {
        match self.hear().await {
            HostToMaster::Hello(report) => *report,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn expect_silence(&mut self) {
        let attempt = AttemptId { job: JobId(999), number: 1 };
        self.send(MasterToHost::Dismiss {
            attempt,
            user: me(),
            exit: Exit::Code(0),
            failure: None,
        })
        .await;
        assert_eq!(self.hear().await, HostToMaster::KeeperLeft { attempt, user: me() });
    }

    pub(crate) async fn connect(&self) -> UnixStream {
        let connect = || std::os::unix::net::UnixStream::connect(self.path("host.sock")).ok();
        let stream = eventually(connect).await;
        stream.set_nonblocking(true).unwrap();
        UnixStream::from_std(stream).unwrap()
    }

    pub(crate) async fn introduce(&self, attempt: AttemptId) -> KeeperLink {
        let mut keeper = link(self.connect().await);
        let identity = Keeper { attempt, token: "token".into(), position: 0, hosts: 1, cores: 1 };
        keeper.send(WorkerToAgent::Keeping(identity, Box::default())).await.unwrap();
        keeper
    }

    pub(crate) async fn keeper(&mut self) -> KeeperLink {
        let keeper = self.introduce(ATTEMPT).await;
        assert!(
            matches!(self.hear().await, HostToMaster::KeeperArrived(seen) if seen.user == me())
        );
        keeper
    }
}
