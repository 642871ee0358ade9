//! A scheduler with a stand-in keeper that reports through files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};

use tempfile::TempDir;
use topcluster_integration_tests::{PATIENCE, Sandbox, run};
use topcluster_model::{
    AttemptId, HostChoice, JobEnd, JobId, OwnerQuery, SchedulerHost, SchedulerJob,
    SchedulerJobState, Shape,
};
use topcluster_schedulers::{
    KeeperCommand, Local, Pbs, PbsSettings, PlaceholderRequest, Scheduler, Slurm, SlurmSettings,
};

/// This must match the recorded conversation with OpenPBS.
const WALL_TIME: Duration = Duration::from_secs(360);
/// Reports, runs the test's `payload` at position 0, and stays until it is released.
const KEEPER: &str = r#"
cd "$0" && attempt=$5 payload=$PWD/$5.payload
for word; do [ "$last" = --position ] && position=$word; last=$word; done
trap 'touch $attempt.terminated.$position; exit 1' TERM 48
if [ $position = 0 ] && [ -e $payload ]; then sh $payload >$attempt.out 2>&1; fi
{ id -un; echo "$TOPCLUSTER_KEEPER_TOKEN"; uname -n; echo "$*"; } >$attempt.new.$position
mv $attempt.new.$position $attempt.report.$position
while [ -d "$0" ] && [ ! -e $attempt.release ]; do sleep 0.05; done
exit 3"#;

pub(crate) struct Harness {
    pub scheduler: Box<dyn Scheduler>,
    pub hosts: Vec<SchedulerHost>,
    pub owner: String,
    files: TempDir,
    jobs: AtomicU64,
}

impl Harness {
    pub(crate) async fn local() -> Self {
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap();
        let owner = if user.uid.is_root() { "nobody".into() } else { user.name };
        let scheduler = Box::new(Local::new("here".into()));
        Self::new(scheduler, owner, tempfile::tempdir().unwrap()).await
    }

    pub(crate) fn with_slurm(test: impl AsyncFnOnce(&Self)) {
        let settings =
            SlurmSettings::new("test".into(), vec!["batch".into()], Some("virtual".into()));
        Sandbox::run_inside(&["--bare"], || Self::of_sandbox(Slurm::new(settings), test));
    }

    pub(crate) fn with_pbs(test: impl AsyncFnOnce(&Self)) {
        Self::with_adjusted_pbs(|_| (), test);
    }

    pub(crate) fn with_adjusted_pbs(
        adjust: impl FnOnce(&mut PbsSettings),
        test: impl AsyncFnOnce(&Self),
    ) {
        Sandbox::run_inside(&["--bare", "--scheduler", "pbs", "--hosts", "3"], || {
            let name = format!("test{}", std::process::id());
            let mut settings = PbsSettings::new(name, vec!["batch".into()]);
            adjust(&mut settings);
            Self::of_sandbox(Pbs::new(settings), test);
        });
    }

    pub(crate) fn of_sandbox(scheduler: impl Scheduler + 'static, test: impl AsyncFnOnce(&Self)) {
        let files = tempfile::tempdir_in("/home/alice").unwrap();
        let site = Self::new(Box::new(scheduler), "alice".into(), files);
        tokio::runtime::Runtime::new().unwrap().block_on(async { test(&site.await).await });
    }

    async fn new(scheduler: Box<dyn Scheduler>, owner: String, files: TempDir) -> Self {
        fs::set_permissions(&files, fs::Permissions::from_mode(0o777)).unwrap();
        let hosts = scheduler.describe().await.unwrap().hosts;
        Self { scheduler, hosts, owner, files, jobs: AtomicU64::new(1) }
    }

    pub(crate) fn choice(&self, allowed: &[usize], preferred: &[usize]) -> HostChoice {
        let names = |at: &[usize]| at.iter().map(|at| self.hosts[*at].name.clone()).collect();
        HostChoice { allowed: names(allowed), preferred: Some(names(preferred)) }
    }

    /// Builds a request for all of the first host's cores.
    pub(crate) fn request(&self) -> PlaceholderRequest {
        let directory = self.files.path().to_str().unwrap();
        PlaceholderRequest {
            attempt: AttemptId { job: JobId(self.jobs.fetch_add(1, Ordering::Relaxed)), number: 1 },
            owner: self.owner.clone(),
            name: "--50%j \"é\"\n#SBATCH --hold $(id)".into(),
            project: None,
            queue: None,
            shape: Shape::Nodes { nodes: 1, cores_each: self.hosts[0].cores },
            memory_mib: Some(64),
            wall_time: Some(WALL_TIME),
            exclusive: false,
            rerunnable: false,
            options: Default::default(),
            hosts: self.choice(&[0], &[]),
            urgent: false,
            background: false,
            keeper: KeeperCommand {
                program: ["/bin/sh", "-c", KEEPER, directory].map(Into::into).into(),
                socket: "/run/a socket".into(),
                token: "it's $ecret".into(),
            },
        }
    }

    pub(crate) async fn submit(&self, request: &PlaceholderRequest) -> String {
        self.scheduler.submit_placeholder(request).await.unwrap()
    }

    pub(crate) fn write(&self, request: &PlaceholderRequest, name: &str, text: &str) {
        fs::write(self.files.path().join(format!("{}.{name}", request.attempt)), text).unwrap();
    }

    /// Waits for one of the keeper's files, and returns its lines.
    pub(crate) async fn read(&self, request: &PlaceholderRequest, name: &str) -> Vec<String> {
        let path = self.files.path().join(format!("{}.{name}", request.attempt));
        let text = eventually(name, async || fs::read_to_string(&path).ok()).await;
        text.lines().map(Into::into).collect()
    }

    pub(crate) async fn poll(&self) -> Vec<SchedulerJob> {
        let query = OwnerQuery { owner: self.owner.clone(), placeholders: Vec::new() };
        self.scheduler.poll(&[query]).await.unwrap()
    }

    pub(crate) async fn state(&self, id: &str) -> SchedulerJobState {
        let jobs = self.poll().await;
        jobs.into_iter().find(|seen| seen.id == id).expect("the job is known").state
    }

    pub(crate) async fn await_start(&self, id: &str) {
        let runs = async || (self.state(id).await == SchedulerJobState::Running).then_some(());
        eventually("the job's start", runs).await;
    }

    pub(crate) async fn end(&self, id: &str) -> JobEnd {
        let ended = async || match self.state(id).await {
            // How soon a test cancels is a matter of chance.
            SchedulerJobState::Ended(JobEnd::CancelledAtOnce { started }) => {
                let age = (UNIX_EPOCH + Duration::from_secs(started)).elapsed().unwrap();
                assert!(age < Duration::from_secs(3600), "it started at {started}");
                Some(JobEnd::Cancelled)
            }
            SchedulerJobState::Ended(end) => Some(end),
            _ => None,
        };
        eventually("the job's end", ended).await
    }
}

#[track_caller]
pub(crate) fn sh(script: &str) -> String {
    run(std::process::Command::new("sh").args(["-ec", script]), b"").text()
}

pub(crate) async fn eventually<T>(what: &str, look: impl AsyncFn() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
