use std::os::fd::OwnedFd;

use bytes::Bytes;
use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use topcluster_addl::{Installation, Operation, Package};
use topcluster_model::{InstallMethod, Stream};
use topcluster_protocol::node::{CHUNK_BYTES, Call, CallFailure, Install, NodeOrder, NodeReport};

use crate::harness::{AGENT, FakeAgent, is_running, plan, shell, soon};

/// A site prefix, and what the master would store.
struct Fixture {
    root: TempDir,
    /// The package is random, so that its compressed build does not fit one chunk either.
    package: Vec<u8>,
    kept: Vec<u8>,
    takes_builds: bool,
    packages_read: usize,
}

impl Fixture {
    fn new() -> Self {
        let mut package = vec![0; 2 * CHUNK_BYTES];
        getrandom::fill(&mut package).unwrap();
        let root = tempfile::tempdir().unwrap();
        Self { root, package, kept: Vec::new(), takes_builds: true, packages_read: 0 }
    }

    fn order(&self, digest: &str, method: InstallMethod) -> Install {
        let prefix = self.root.path().join("app").join(digest);
        let package = Package { urls: vec!["file:///data".into()], sha256: None };
        let fetch = Operation::Fetch { package, to: prefix.join("data"), executable: false };
        let deploy = plan([fetch, shell("echo built on $ADDL_CORES cores")]);
        let (name, version, digest) = ("app".into(), "1".into(), digest.into());
        let installation =
            Installation { name, version, digest, prefix, deploy, ..Installation::default() };
        Install { installation, method, root: self.root.path().into(), evict: Vec::new(), cores: 3 }
    }

    fn has(&self, digest: &str) -> bool {
        let data = std::fs::read(self.root.path().join("app").join(digest).join("data"));
        data.is_ok_and(|data| data == self.package)
    }

    async fn install(&mut self, install: Install) -> (NodeReport, String) {
        let (mut agent, mut worker) = start(install).await;
        loop {
            match agent.next().await {
                NodeReport::Call { call, request } => {
                    agent.order(NodeOrder::Reply { call, result: self.answer(request) }).await;
                }
                report => {
                    assert!(soon(worker.wait()).await.unwrap().success());
                    return (report, agent.log(Stream::Deploy));
                }
            }
        }
    }

    fn answer(&mut self, request: Call) -> Result<Bytes, CallFailure> {
        let chunk = |all: &[u8], offset| {
            all.iter().copied().skip(offset as usize).take(CHUNK_BYTES).collect()
        };
        match request {
            Call::ReadPackage { offset, .. } => {
                self.packages_read += 1;
                Ok(chunk(&self.package, offset))
            }
            Call::ReadBuild { offset, .. } => Ok(chunk(&self.kept, offset)),
            Call::WriteBuild { offset, data, last, .. } if self.takes_builds => {
                assert!(data.len() == CHUNK_BYTES || (last && data.len() < CHUNK_BYTES));
                self.kept.truncate(offset as usize);
                self.kept.extend(data);
                Ok(Bytes::new())
            }
            _ => Err(CallFailure("the store is full".into())),
        }
    }

    async fn uninstall(&self, digest: &str) {
        let mut command = Command::new(AGENT);
        command.args(["uninstall", "--root"]).arg(self.root.path()).arg(digest);
        assert!(command.status().await.unwrap().success());
        assert!(!self.has(digest));
    }
}

async fn start(install: Install) -> (FakeAgent, Child) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let link = OwnedFd::from(theirs.into_std().unwrap());
    let worker = Command::new(AGENT).arg("install").stdin(link).kill_on_drop(true).spawn().unwrap();
    let mut agent = FakeAgent::new(ours);
    agent.order(NodeOrder::Install(Box::new(install))).await;
    (agent, worker)
}

#[tokio::test]
async fn a_kept_build_is_unpacked_without_building() {
    let mut fixture = Fixture::new();
    let (report, log) = fixture.install(fixture.order("aa", InstallMethod::BuildAndKeep)).await;
    assert!(matches!(report, NodeReport::Installed { build_kept: true, .. }), "{report:?}");
    assert!(fixture.has("aa") && log.contains("built on 3 cores\n"), "{log}");

    fixture.uninstall("aa").await;
    fixture.packages_read = 0;
    let (report, _) = fixture.install(fixture.order("aa", InstallMethod::Unpack)).await;
    assert!(matches!(report, NodeReport::Installed { .. }), "{report:?}");
    assert_eq!((fixture.has("aa"), fixture.packages_read), (true, 0));
}

#[tokio::test]
async fn a_damaged_kept_build_is_built_afresh_and_replaced() {
    let mut fixture = Fixture::new();
    fixture.install(fixture.order("aa", InstallMethod::BuildAndKeep)).await;
    fixture.uninstall("aa").await;
    fixture.kept.truncate(CHUNK_BYTES + 1);
    let (report, log) = fixture.install(fixture.order("aa", InstallMethod::Unpack)).await;
    assert!(matches!(report, NodeReport::Installed { build_kept: true, .. }), "{report:?}");
    assert!(fixture.has("aa") && log.contains("building afresh"), "{log}");

    fixture.uninstall("aa").await;
    let (_, log) = fixture.install(fixture.order("aa", InstallMethod::Unpack)).await;
    assert!(fixture.has("aa") && !log.contains("building afresh"), "{log}");
}

#[tokio::test]
async fn a_refused_upload_does_not_fail_the_installation() {
    let mut fixture = Fixture { takes_builds: false, ..Fixture::new() };
    let (report, log) = fixture.install(fixture.order("aa", InstallMethod::BuildAndKeep)).await;
    assert!(matches!(report, NodeReport::Installed { build_kept: false, .. }), "{report:?}");
    assert!(fixture.has("aa") && log.contains("the store is full"), "{log}");
}

#[tokio::test]
async fn evicted_applications_make_room() {
    let mut fixture = Fixture::new();
    fixture.install(fixture.order("aa", InstallMethod::Build)).await;
    assert!(fixture.has("aa"));
    fixture
        .install(Install { evict: vec!["aa".into()], ..fixture.order("bb", InstallMethod::Build) })
        .await;
    assert_eq!((fixture.has("aa"), fixture.has("bb")), (false, true));
}

#[tokio::test]
async fn a_failure_names_the_step_and_ends_with_its_log() {
    let mut fixture = Fixture::new();
    let mut install = fixture.order("aa", InstallMethod::Build);
    install.installation.verify = plan([shell("expr 600 + 66; exit 1")]);
    let (NodeReport::InstallFailed { digest, reason, worker_died: false }, _) =
        fixture.install(install).await
    else {
        panic!("the installation did not fail");
    };
    assert!(reason.contains("app.addl:3") && reason.contains("666"), "{reason}");
    assert_eq!((&*digest, fixture.has("aa")), ("aa", false));
}

#[tokio::test]
async fn a_worker_that_loses_its_agent_kills_the_build() {
    let fixture = Fixture::new();
    let mut install = fixture.order("aa", InstallMethod::Build);
    install.installation.deploy = plan([shell("setsid sleep 600 & echo $!; wait")]);
    let (mut agent, mut worker) = start(install).await;
    let pid = agent.first_line(Stream::Deploy).await;
    assert!(is_running(&pid));
    drop(agent);
    assert_eq!(soon(worker.wait()).await.unwrap().code(), Some(1));
    assert!(!is_running(&pid));
}
