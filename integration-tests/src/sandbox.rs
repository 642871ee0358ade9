//! A sandbox that lasts as long as its test.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::process::{checkout, run, sandbox_command};
use crate::shell::Shell;
use crate::wait::wait_until;

/// Set for a test that was started again inside its sandbox.
const INSIDE: &str = "TOPCLUSTER_TEST_INSIDE";
const LOG_LINES_SHOWN: usize = 25;

pub struct Sandbox {
    dir: TempDir,
}

impl Sandbox {
    /// `options` are those of `sandbox up`.
    #[track_caller]
    pub fn up(options: &[&str]) -> Self {
        let sandbox = Self::unstarted();
        sandbox.resume(options);
        sandbox
    }

    /// For a test that starts a sandbox in `dir` in its own way.
    pub fn unstarted() -> Self {
        Self { dir: TempDir::with_prefix("topcluster-test.").unwrap() }
    }

    #[track_caller]
    pub fn resume(&self, options: &[&str]) {
        run(sandbox_command("up", self.dir()).args(options), b"").assert_code(0);
    }

    #[track_caller]
    pub fn down(&self) {
        run(&mut sandbox_command("down", self.dir()), b"").assert_code(0);
    }

    /// Runs `body` as root on the front node of a new sandbox, by starting the calling test again.
    pub fn run_inside(options: &[&str], body: impl FnOnce()) {
        if std::env::var_os(INSIDE).is_some() {
            return body();
        }
        let sandbox = Self::up(options);
        let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
        let mut command = sandbox.root().command(&["env", &format!("{INSIDE}=1")]);
        command.arg(program).args(["--include-ignored", "--exact", thread.name().unwrap()]);
        let report = run(&mut command, b"").text();
        assert!(report.contains(" 1 passed"), "{report}");
    }

    /// As `run_inside`, for a benchmark's `main`.
    pub fn bench_inside(options: &[&str], body: impl FnOnce()) {
        Self::bench_inside_with(options, &[], body);
    }

    /// The benchmark is started again with `arguments`.
    pub fn bench_inside_with(options: &[&str], arguments: &[&str], body: impl FnOnce()) {
        if std::env::var_os(INSIDE).is_some() {
            return body();
        }
        let site = Self::up(options);
        let mut command = site.root().command(&["env", &format!("{INSIDE}=1")]);
        assert!(
            command
                .arg(std::env::current_exe().unwrap())
                .args(arguments)
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn user(&self, name: &str) -> Shell<'_> {
        Shell::new(self.dir(), name)
    }

    pub fn alice(&self) -> Shell<'_> {
        self.user("alice")
    }

    pub fn root(&self) -> Shell<'_> {
        self.user("root")
    }

    /// Offers a template of `examples/apps`, such as `greeter/1.0`.
    #[track_caller]
    pub fn add_example_app(&self, label: &str) {
        let template = checkout(&format!("examples/apps/{label}.addl"));
        self.root().topcluster(&["apps", "add", template.to_str().unwrap()]).assert_code(0);
    }

    /// Kills a daemon, and keeps it from being restarted until `revive`.
    #[track_caller]
    pub fn kill(&self, daemon: &str) {
        self.root().sh(&format!(
            "cd /run/sandbox; touch {daemon}.hold; pid=$(cat {daemon}.pid); kill -9 $pid
            while kill -0 $pid 2>/dev/null; do sleep 0.02; done"
        ));
    }

    #[track_caller]
    pub fn revive(&self, daemon: &str) {
        self.root().sh(&format!("rm /run/sandbox/{daemon}.hold"));
    }

    #[track_caller]
    pub fn restart_master(&self) {
        self.kill("master");
        self.revive("master");
        self.await_master();
    }

    /// Adds to `slurm.conf`, and restarts the controller.
    #[track_caller]
    pub fn add_to_slurm(&self, lines: &str) {
        let root = self.root();
        root.sh(&format!(
            "cat >>/etc/slurm/slurm.conf <<END\n{lines}\nEND
            pid=$(cat /run/sandbox/slurmctld.pid); kill $pid; while kill -0 $pid; do sleep 0.1; done"
        ));
        wait_until("idle hosts", || {
            root.run(&["sinfo", "-h", "-p", "batch", "-o", "%t"]).stdout == "idle\n"
        });
    }

    /// Returns when the master answers, and all its hosts have connected.
    #[track_caller]
    pub fn await_master(&self) {
        wait_until("the master and its hosts", || {
            let nodes = self.root().topcluster(&["nodes", "--json"]);
            nodes.code == Some(0) && !nodes.stdout.contains(r#""state":"down""#)
        });
    }

    pub fn log(&self, name: &str) -> String {
        let bytes = fs::read(self.dir().join(format!("logs/{name}.log"))).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    /// What must hold once all jobs have ended.
    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let root = self.root();
        wait_until("Slurm to have no job", || root.sh("squeue --all --noheader").is_empty());
        assert_eq!(root.sh("sinfo --noheader --Node --partition virtual"), "");
        assert_eq!(root.sh("scontrol show reservations"), "No reservations in the system\n");
        wait_until("every VM to stop", || {
            root.sh("virsh list --name --state-running").trim().is_empty()
        });
    }

    fn show_logs(&self) {
        for entry in fs::read_dir(self.dir().join("logs")).into_iter().flatten().flatten() {
            let text = fs::read_to_string(entry.path()).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            let end = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- {}\n{}", entry.file_name().display(), end.join("\n"));
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_logs();
        }
        run(&mut sandbox_command("down", self.dir()), b"");
    }
}
