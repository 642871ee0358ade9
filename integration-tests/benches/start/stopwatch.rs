//! Timing on the front node's clock, without the luck of Slurm's tick.
//!
//! slurmctld starts batch jobs once a second, so a job waits from 0 to 1 s for the tick, whoever
//! submits it. That would drown a difference of 50 ms. So each sample's own wait, which the
//! controller's log gives, is replaced by the median wait. All else counts as it happened,
//! including an inner job's wait for a later tick.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::unistd::User;
use topcluster_integration_tests::{run, wait_until};

const MEDIAN_WAIT_FOR_TICK: Duration = Duration::from_millis(500);
const CONTROLLER_LOG: &str = "/run/slurmctld.log";
const FRONT: &str = "10.77.0.1";

pub(crate) struct Stopwatch {
    payloads: TcpListener,
}

pub(crate) struct Lap {
    began: Instant,
    log_offset: usize,
}

impl Stopwatch {
    pub(crate) fn new() -> Self {
        sh(&format!(
            "echo SlurmctldLogFile={CONTROLLER_LOG} >>/etc/slurm/slurm.conf; scontrol reconfigure"
        ));
        Self { payloads: TcpListener::bind((FRONT, 0)).unwrap() }
    }

    /// A command that calls in when it has started, and ends when the call does.
    pub(crate) fn payload(&self, busybox: &str) -> Vec<String> {
        let port = self.payloads.local_addr().unwrap().port().to_string();
        [busybox, "nc", FRONT, &port, "-e", "/bin/cat"].map(Into::into).into()
    }

    pub(crate) fn await_payload(&self) -> TcpStream {
        self.payloads.accept().unwrap().0
    }

    pub(crate) fn start(&self) -> Lap {
        wait_until("an empty queue", || sh("squeue --all --noheader").is_empty());
        let log_offset = fs::read(CONTROLLER_LOG).unwrap().len();
        Lap { began: Instant::now(), log_offset }
    }
}

impl Lap {
    pub(crate) fn stop(self) -> Duration {
        let elapsed = self.began.elapsed();
        let log = fs::read_to_string(CONTROLLER_LOG).unwrap();
        let first = |events: &[&str]| {
            let mut lines = log[self.log_offset..].lines();
            let line = lines.find(|line| events.iter().any(|event| line.contains(event))).unwrap();
            humantime::parse_rfc3339_weak(&line[1..line.find(']').unwrap()]).unwrap()
        };
        let queued = first(&["_slurm_rpc_submit_batch_job: JobId"]);
        let started = first(&["sched: Allocate JobId", "_start_job: Started JobId"]);
        elapsed + MEDIAN_WAIT_FOR_TICK - started.duration_since(queued).unwrap_or_default()
    }
}

#[track_caller]
pub(crate) fn sh(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]), b"").text()
}

pub(crate) fn as_alice(words: &[&str]) -> Child {
    let alice = User::from_name("alice").unwrap().unwrap();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).uid(alice.uid.as_raw()).gid(alice.gid.as_raw()).current_dir("/");
    // A login has none of cargo's variables, such as its long path for libraries.
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", &alice.dir);
    command.stdout(Stdio::piped()).spawn().unwrap()
}
