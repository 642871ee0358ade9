use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use topcluster_addl::{Operation, Plan, Step};
use topcluster_model::{Exit, JobId, NodeKind, Stream};
use topcluster_protocol::node::{
    AgentToWorker, Call, Launch, NodeOrder, NodeReport, Payload, Peer, TOKEN_VARIABLE,
    WorkerToAgent,
};
use topcluster_protocol::{Link, link};

pub(crate) const AGENT: &str = env!("CARGO_BIN_EXE_topcluster-node");

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("nothing happened")
}

/// The agent above a worker, with the logs that the master would keep.
pub(crate) struct FakeAgent {
    pub(crate) link: Link<UnixStream, WorkerToAgent, AgentToWorker>,
    pub(crate) logs: HashMap<Stream, Vec<u8>>,
    /// How much each source has written. A part is sent again if its reply was lost.
    ends: HashMap<(Stream, String), usize>,
}

impl FakeAgent {
    pub(crate) fn new(connection: UnixStream) -> Self {
        Self { link: link(connection), logs: HashMap::new(), ends: HashMap::new() }
    }

    pub(crate) async fn order(&mut self, order: NodeOrder) {
        self.link.send(AgentToWorker::Order(order)).await.unwrap();
    }

    pub(crate) async fn launch(&mut self, launch: &Launch) {
        self.order(NodeOrder::Launch(Box::new(launch.clone()))).await;
    }

    pub(crate) async fn receive(&mut self) -> Option<NodeReport> {
        match soon(self.link.next()).await?.ok()? {
            WorkerToAgent::Report(report) => Some(report),
            other => panic!("unexpected {other:?}"),
        }
    }

    async fn take_log(&mut self, report: NodeReport) -> Option<NodeReport> {
        let NodeReport::Call { call, request: Call::WriteLog { stream, offset, data, source } } =
            report
        else {
            return Some(report);
        };
        let end = self.ends.entry((stream, source)).or_default();
        let known = end.checked_sub(offset as usize).expect("a gap in a log");
        let new = data.get(known..).unwrap_or_default();
        *end += new.len();
        self.logs.entry(stream).or_default().extend(new);
        let reply = NodeOrder::Reply { call, result: Ok(Bytes::new()) };
        let _ = self.link.send(AgentToWorker::Order(reply)).await;
        None
    }

    pub(crate) async fn try_next(&mut self) -> Option<NodeReport> {
        loop {
            let report = self.receive().await?;
            if let Some(report) = self.take_log(report).await {
                return Some(report);
            }
        }
    }

    pub(crate) async fn next(&mut self) -> NodeReport {
        self.try_next().await.expect("the worker has gone")
    }

    pub(crate) async fn exit(&mut self) -> Exit {
        loop {
            match self.next().await {
                NodeReport::Started => {}
                NodeReport::Exited(exit) => return exit,
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    /// Waits for the first line of a log that is not the installer's note of a step.
    pub(crate) async fn first_line(&mut self, stream: Stream) -> String {
        loop {
            let log = self.log(stream);
            let mut lines = log.split_inclusive('\n').filter(|line| !line.starts_with("==>"));
            if let Some(line) = lines.next().and_then(|line| line.strip_suffix('\n')) {
                return line.into();
            }
            let report = self.receive().await.unwrap();
            let other = self.take_log(report).await;
            assert!(matches!(other, None | Some(NodeReport::Started)), "unexpected {other:?}");
        }
    }

    pub(crate) fn log(&self, stream: Stream) -> String {
        String::from_utf8_lossy(self.logs.get(&stream).map_or(&[], Vec::as_slice)).into()
    }

    pub(crate) async fn finish(&mut self) {
        self.order(NodeOrder::Finish).await;
        assert_eq!(self.next().await, NodeReport::Finished);
    }
}

pub(crate) struct Keeper {
    pub(crate) agent: FakeAgent,
    pub(crate) process: Child,
    listener: UnixListener,
    pub(crate) scratch: TempDir,
}

impl Keeper {
    pub(crate) async fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let socket = scratch.path().join("host.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        std::fs::create_dir(scratch.path().join("tmp")).unwrap();
        let process = Command::new(AGENT)
            .args(
                "keep --attempt 7.1 --position 0 --hosts 1 --cores 2 --kill-wait 3 --socket"
                    .split(' '),
            )
            .arg(socket)
            .env_clear()
            .envs([(TOKEN_VARIABLE, "the token"), ("INHERITED", "kept")])
            .env("TMPDIR", scratch.path().join("tmp"))
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { agent: accept(&listener).await, process, listener, scratch }
    }

    pub(crate) async fn launched(launch: &Launch) -> Self {
        let mut keeper = Self::start().await;
        keeper.agent.launch(launch).await;
        keeper
    }

    /// Drops the connection, as a restarting host agent does, and takes the next one.
    pub(crate) async fn reconnect(&mut self, meanwhile: impl Future<Output = ()>) {
        self.agent.link = link(UnixStream::pair().unwrap().0);
        meanwhile.await;
        self.agent.link = accept(&self.listener).await.link;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().unwrap().cast_signed()), signal).unwrap();
    }

    pub(crate) async fn status(&mut self) -> Option<i32> {
        soon(self.process.wait()).await.unwrap().code()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn write_script(&self, name: &str, text: &str, mode: u32) {
        // A shell writes the file, since another test's fork could keep our descriptor open.
        let write = ["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#];
        let mut shell = std::process::Command::new("/bin/sh");
        assert!(shell.args(write).arg(self.path(name)).arg(text).status().unwrap().success());
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }

    pub(crate) fn left_no_files(&self) -> bool {
        std::fs::read_dir(self.path("tmp")).unwrap().next().is_none()
    }
}

async fn accept(listener: &UnixListener) -> FakeAgent {
    let mut agent = FakeAgent::new(soon(listener.accept()).await.unwrap().0);
    let Some(Ok(WorkerToAgent::Keeping(keeper, _))) = soon(agent.link.next()).await else {
        panic!("the keeper did not introduce itself");
    };
    assert_eq!((keeper.attempt.to_string(), &*keeper.token), ("7.1".into(), "the token"));
    agent
}

pub(crate) fn peer(name: &str, address: &str, cores: u32, kind: NodeKind) -> Peer {
    Peer {
        name: name.into(),
        host: name.into(),
        address: address.parse().unwrap(),
        cores,
        kind,
        router: None,
    }
}

pub(crate) fn program(executable: &str, arguments: &[&str]) -> Launch {
    Launch {
        job: JobId(7),
        rank: 0,
        peers: vec![peer("host1", "127.0.0.1", 2, NodeKind::Physical)],
        secret: getrandom::u64().unwrap().to_string(),
        awaits_inner_job: false,
        is_resumable: false,
        has_siblings: false,
        environment: Vec::new(),
        start: Vec::new(),
        stop: Vec::new(),
        allocation: None,
        software: Default::default(),
        modules: Vec::new(),
        memory_advice: None,
        known_hosts: Vec::new(),
        entrance: None,
        payload: Payload {
            executable: executable.into(),
            arguments: arguments.iter().map(|&argument| argument.into()).collect(),
            ..Payload::default()
        },
    }
}

pub(crate) fn script(text: &str) -> Launch {
    program("/bin/sh", &["-c", text])
}

pub(crate) fn plan(operations: impl IntoIterator<Item = Operation>) -> Plan {
    let step = |operation| Step { origin: "app.addl:3".into(), repeated: false, operation };
    Plan { steps: operations.into_iter().map(step).collect(), ..Plan::default() }
}

pub(crate) fn shell(script: &str) -> Operation {
    Operation::Run { script: script.into(), values: Vec::new(), directory: ".".into() }
}

pub(crate) async fn run(launch: &Launch) -> (Exit, String, String) {
    let mut keeper = Keeper::launched(launch).await;
    let exit = keeper.agent.exit().await;
    let logs = (keeper.agent.log(Stream::Stdout), keeper.agent.log(Stream::Stderr));
    keeper.agent.finish().await;
    (exit, logs.0, logs.1)
}

pub(crate) fn is_running(pid: &str) -> bool {
    assert!(pid.parse::<u32>().is_ok(), "`{pid}` is not a process id");
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
