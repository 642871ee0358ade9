//! One conversation with OpenPBS: recorded from a real server, and replayed where there is none.
//!
//! The driver's commands are scripts that pass each call to this process. In a replay, the calls
//! that change something must be the recorded ones, in order. Those that only read get the answers
//! that were recorded between the same two changes.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use topcluster_integration_tests::{Sandbox, checkout, run};
use topcluster_model::JobEnd;
use topcluster_schedulers::{GuestNode, InnerRequest, Pbs, PbsSettings, PlaceholderRequest};

use super::support::{Harness, sh};

const TRANSCRIPT: &str = "integration-tests/tests/contract/pbs.jsonl";
const READERS: [&str; 3] = ["pbsnodes", "qselect", "qstat"];
const CHANGERS: [&str; 4] = ["qalter", "qdel", "qmgr", "qsub"];
/// The commands' directory is part of a job's script, so it is the same every time.
const PREFIX: &str = "/run/stand-in";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    user: String,
    command: Vec<String>,
    stdin: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Exchange {
    #[serde(flatten)]
    call: Call,
    stdout: String,
    stderr: String,
    code: i32,
}

async fn conversation(site: &Harness) {
    let request = |script: &str| {
        let mut request = PlaceholderRequest { project: Some("physics".into()), ..site.request() };
        request.keeper.program = ["/bin/sh", "-c", script].map(Into::into).into();
        request
    };
    let blocker = site.submit(&request("sleep 600")).await;
    site.await_start(&blocker).await;
    let moved = site.submit(&request("exit 3")).await;
    site.scheduler.revise_placeholder(&moved, &site.choice(&[1], &[])).await.unwrap();
    assert_eq!(site.end(&moved).await, JobEnd::Exited);
    site.scheduler.cancel(&[blocker.clone(), moved, "999.front".into()]).await.unwrap();
    assert_eq!(site.end(&blocker).await, JobEnd::Cancelled);

    let address = [10, 77, 0, 13].into();
    let guest = GuestNode { name: "test-vm1".into(), address, cores: 1, memory_mib: 256 };
    let PlaceholderRequest { attempt, owner, name, .. } = site.request();
    let inner = InnerRequest { attempt, owner, name, rerunnable: true, nodes: vec![guest] };
    let id = site.scheduler.submit_inner(&inner).await.unwrap();
    assert_eq!(site.end(&id).await, JobEnd::Exited);
    let guests = site.scheduler.registered_guests().await.unwrap();
    assert_eq!(guests, ["test-vm1"]);
    site.scheduler.unregister(&guests).await.unwrap();
    assert!(site.scheduler.registered_guests().await.unwrap().is_empty());
    assert_eq!(site.scheduler.describe().await.unwrap().hosts, site.hosts);
}

#[test]
fn the_pbs_driver_sends_what_a_real_server_accepted_and_understands_its_answers() {
    Sandbox::run_inside(&["--bare", "--hosts", "1"], || {
        let text = include_str!("pbs.jsonl");
        let recorded: Vec<Exchange> =
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let changes = |exchanges: &[Exchange]| -> Vec<Call> {
            exchanges.iter().map(|it| it.call.clone()).filter(Call::changes).collect()
        };
        let expected = changes(&recorded);
        let mut replay = Replay { recorded, start: 0, given: Vec::new() };
        assert_eq!(changes(&converse(move |call| replay.answer(&call))), expected);
    });
}

/// Writes the transcript anew if `TOPCLUSTER_RECORD` is set.
#[test]
#[ignore = "needs OpenPBS"]
fn openpbs_still_answers_as_recorded() {
    Sandbox::run_inside(&["--bare", "--scheduler", "pbs", "--hosts", "3"], || {
        // The MoM of this host plays the guest.
        sh("qmgr -c 'delete node host3'");
        let exchanges = converse(|call| {
            let mut command = Command::new("runuser");
            command.args(["-u", &call.user, "--"]).args(&call.command).current_dir("/");
            let output = run(
                command.env_clear().env("PATH", "/opt/pbs/bin:/usr/sbin"),
                call.stdin.as_bytes(),
            );
            Exchange {
                call,
                code: output.code.unwrap(),
                stdout: output.stdout,
                stderr: output.stderr,
            }
        });
        if std::env::var_os("TOPCLUSTER_RECORD").is_some() {
            let mut lines: Vec<_> =
                exchanges.iter().map(|it| serde_json::to_string(it).unwrap() + "\n").collect();
            // Waiting repeats the same few calls, so duplicates between two changes are dropped.
            let mut seen = std::collections::HashSet::new();
            let mut calls = exchanges.iter().map(|it| &it.call);
            lines.retain(|line| {
                if calls.next().is_some_and(Call::changes) {
                    seen.clear();
                }
                seen.insert(line.clone())
            });
            fs::write(checkout(TRANSCRIPT), lines.concat()).unwrap();
        }
    });
}

/// Has the conversation, with each command answered by `answer`.
fn converse(mut answer: impl FnMut(Call) -> Exchange + Send + 'static) -> Vec<Exchange> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    install_stand_ins(listener.local_addr().unwrap().port());
    let exchanges = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&exchanges);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let exchange = answer(Call::read(&stream));
            log.lock().unwrap().push(exchange.clone());
            let Exchange { stdout, stderr, code, .. } = exchange;
            write!(stream, "{stdout}\0{stderr}\0{code}\0").unwrap();
        }
    });
    let mut settings = PbsSettings::new("test".into(), vec!["batch".into()]);
    settings.conf = Path::new(PREFIX).join("pbs.conf");
    Harness::of_sandbox(Pbs::new(settings), conversation);
    exchanges.lock().unwrap().clone()
}

fn install_stand_ins(port: u16) {
    let script = format!(
        r#"#!/bin/bash
        exec 3<>/dev/tcp/127.0.0.1/{port}
        printf '%s\0' $(($# + 1)) "$(id -un)" "$(cat)" "${{0##*/}}" "$@" >&3
        mapfile -d '' -u 3 answer
        printf %s "${{answer[0]}}"; printf %s "${{answer[1]}}" >&2; exit "${{answer[2]:-1}}""#
    );
    fs::create_dir_all(format!("{PREFIX}/bin")).unwrap();
    fs::write(format!("{PREFIX}/pbs.conf"), format!("PBS_EXEC={PREFIX}\n")).unwrap();
    for name in READERS.iter().chain(&CHANGERS) {
        let path = format!("{PREFIX}/bin/{name}");
        fs::write(&path, &script).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

impl Call {
    fn read(stream: &TcpStream) -> Self {
        let fields = BufReader::new(stream).split(0);
        let mut fields = fields.map(|field| String::from_utf8(field.unwrap()).unwrap());
        let [count, user, stdin] = [(); 3].map(|()| fields.next().unwrap());
        // A poll names a time, which differs from run to run.
        let timeless = |word: String| {
            if word.starts_with("m.gt.") { "m.gt.200001010000".into() } else { word }
        };
        Self { user, stdin, command: fields.take(count.parse().unwrap()).map(timeless).collect() }
    }

    fn changes(&self) -> bool {
        CHANGERS.contains(&self.command[0].as_str())
    }
}

struct Replay {
    recorded: Vec<Exchange>,
    /// The index just after the last change that was made.
    start: usize,
    given: Vec<usize>,
}

impl Replay {
    fn answer(&mut self, call: &Call) -> Exchange {
        let all = 0..self.recorded.len();
        let next_change = all.clone().skip(self.start).find(|at| self.recorded[*at].call.changes());
        if call.changes() {
            let at = next_change.expect("one change too many");
            assert_eq!(*call, self.recorded[at].call);
            self.start = at + 1;
            return self.recorded[at].clone();
        }
        let mut same =
            (0..next_change.unwrap_or(all.end)).filter(|at| self.recorded[*at].call == *call);
        let fresh = same.clone().find(|at| *at >= self.start && !self.given.contains(at));
        let at = fresh.or(same.next_back()).unwrap_or_else(|| panic!("not recorded: {call:?}"));
        self.given.push(at);
        self.recorded[at].clone()
    }
}
