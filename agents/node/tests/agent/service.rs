use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use topcluster_model::Exit;
use topcluster_model::service::{
    Assigned, Assignment, Health, Meter, Observation, Observed, Program,
};
use topcluster_protocol::node::{Call, NodeOrder, NodeReport};
use topcluster_protocol::pack;

use crate::harness::{Keeper, is_running, program, soon, until};

/// Answers each connection with its process id.
const SERVER: &str = r#"exec busybox nc -ll -p "$PORT" -e echo $$"#;

struct Node {
    keeper: Keeper,
    assignment: Option<Assignment>,
}

fn component(name: &str, command: &str, health: Health, instances: u32) -> Assigned {
    let program = Program {
        name: name.into(),
        command: command.into(),
        environment: [("COLOUR".into(), "red".into())].into(),
        health,
        start_within: Duration::from_secs(60),
        port: None,
    };
    Assigned { program, instances, peers: Vec::new() }
}

fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn ask(address: SocketAddr) -> String {
    let mut answer = String::new();
    TcpStream::connect(address).unwrap().read_to_string(&mut answer).unwrap();
    answer.trim().into()
}

fn answering(text: &'static str) -> SocketAddr {
    let listener = TcpListener::bind(local(0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut caller in listener.incoming().flatten().take(100) {
            // An HTTP client refuses an answer that comes before its request.
            if text.starts_with("HTTP") {
                BufReader::new(&caller).lines().map_while(Result::ok).find(String::is_empty);
            }
            let _ = caller.write_all(text.as_bytes());
        }
    });
    address
}

impl Node {
    async fn running(components: Vec<Assigned>) -> Self {
        let mut launch = program("", &[]);
        launch.payload.is_service = true;
        let (interval, drain) = (Duration::from_millis(100), Duration::from_secs(60));
        let assignment =
            Assignment { service: "shop".into(), components, meter: None, interval, drain };
        Self { keeper: Keeper::launched(&launch).await, assignment: Some(assignment) }
    }

    fn assignment(&mut self) -> &mut Assignment {
        self.assignment.as_mut().unwrap()
    }

    async fn exchange(&mut self) -> Result<Observation, Exit> {
        loop {
            match self.keeper.agent.next().await {
                NodeReport::Call { call, request: Call::Observe(observation) } => {
                    let reply =
                        NodeOrder::Reply { call, result: Ok(pack(&self.assignment).unwrap()) };
                    self.keeper.agent.order(reply).await;
                    return Ok(observation);
                }
                NodeReport::Exited(exit) => return Err(exit),
                other => assert_eq!(other, NodeReport::Started),
            }
        }
    }

    async fn reports<T>(&mut self, look: impl Fn(Observation) -> Option<T>) -> T {
        soon(async {
            loop {
                if let Some(found) = look(self.exchange().await.unwrap()) {
                    return found;
                }
            }
        })
        .await
    }

    async fn first_is(&mut self, holds: impl Fn(&Observed) -> bool) -> Observed {
        self.reports(|said| said.components.into_iter().next().filter(&holds)).await
    }
}

#[tokio::test]
async fn instances_take_turns_and_one_that_dies_is_restarted_with_no_master() {
    let mut node = Node::running(vec![component("web", SERVER, Health::Port, 2)]).await;
    let address = local(node.first_is(|web| web.healthy == 2).await.port);
    let pids = || std::collections::BTreeSet::from_iter((0..8).map(|_| ask(address)));
    let before = pids();
    assert_eq!(before.len(), 2);
    kill(Pid::from_raw(before.first().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
    until(|| pids().iter().any(|pid| !pid.is_empty() && !before.contains(pid))).await;
    let web = node.first_is(|web| web.restarts == 1).await;
    assert_eq!(web.last_failure.unwrap(), "it exited with code 137");

    let last = pids();
    node.assignment = None;
    while node.exchange().await != Err(Exit::Code(0)) {}
    assert!(!last.iter().any(|pid| is_running(pid)));
}

#[tokio::test]
async fn an_instance_that_fails_its_check_or_never_passes_it_is_restarted() {
    let check = Health::Command(r#"test -e "up-$PORT" && rm "up-$PORT""#.into());
    let mut deaf = component("deaf", "sleep 600", Health::Http("/health".into()), 1);
    deaf.program.start_within = Duration::from_millis(200);
    let fading = component("fading", r#"touch "up-$PORT"; sleep 600"#, check, 1);
    let mut node = Node::running(vec![fading, deaf]).await;
    let failures = |said: Observation| {
        let all: Option<Vec<_>> = said.components.into_iter().map(|it| it.last_failure).collect();
        <[String; 2]>::try_from(all?).ok()
    };
    let [fading, deaf] = node.reports(failures).await;
    assert_eq!(fading, "it failed its health check: the command exited with code 1");
    assert!(deaf.starts_with("it was not healthy within 200ms: GET /health: "), "{deaf}");
}

#[tokio::test]
async fn a_component_reaches_another_through_its_environment_on_whichever_node_has_it() {
    let caller = r#"exec busybox nc -ll -p "$PORT" -e sh -c 'echo $COLOUR $ORDER_DB_ADDRESS'"#;
    let mut db = component("order-db", SERVER, Health::Port, 0);
    db.peers = vec![(answering("elsewhere"), 0.0)];
    let mut node = Node::running(vec![db, component("web", caller, Health::Port, 1)]).await;
    let web = node.reports(|said| said.components.into_iter().nth(1).filter(|it| it.healthy == 1));
    let db = ask(local(web.await.port)).strip_prefix("red ").unwrap().parse().unwrap();
    assert_eq!(ask(db), "elsewhere");
    node.assignment().components[0].instances = 1;
    node.first_is(|db| db.healthy == 1).await;
    assert!(is_running(&ask(db)));
}

#[tokio::test]
async fn an_unwanted_instance_keeps_its_open_connection() {
    let echo = r#"exec busybox nc -ll -p "$PORT" -e cat"#;
    let mut node = Node::running(vec![component("echo", echo, Health::Port, 1)]).await;
    let port = node.first_is(|echo| echo.healthy == 1).await.port;
    let mut connection = TcpStream::connect(local(port)).unwrap();
    let mut echoes = || connection.write_all(b"x").and_then(|()| connection.read_exact(&mut [0]));
    echoes().unwrap();
    node.assignment().components[0].instances = 0;
    node.first_is(|echo| echo.healthy == 0).await;
    assert_eq!(ask(local(port)), "");
    echoes().unwrap();
}

#[tokio::test]
async fn a_port_that_is_taken_is_claimed_once_it_is_free() {
    let predecessor = TcpListener::bind(local(0)).unwrap();
    let port = predecessor.local_addr().unwrap().port();
    let mut web = component("web", SERVER, Health::Port, 1);
    web.program.port = Some(port);
    let mut node = Node::running(vec![web]).await;
    let meanwhile = node.first_is(|web| web.healthy == 1).await.port;
    drop(predecessor);
    node.first_is(|web| web.port == port).await;
    assert_eq!(ask(local(port)), ask(local(meanwhile)));
}

#[tokio::test]
async fn a_node_reports_what_its_instances_use_and_what_the_url_says() {
    let busy = component("busy", "while :; do :; done", Health::Process, 1);
    let mut node = Node::running(vec![busy]).await;
    let meter = |server: SocketAddr| Meter {
        url: format!("http://localhost:{}/", server.port()),
        metric: None,
    };
    node.assignment().meter = Some(meter(answering("HTTP/1.0 200 OK\r\n\r\n12.5\n")));
    assert_eq!(node.reports(|said| said.hit_rate).await, Ok(12.5));
    node.assignment().meter = Some(meter(answering("HTTP/1.0 403 Forbidden\r\n\r\n")));
    let failure = node.reports(|said| said.hit_rate?.err()).await;
    assert!(failure.0.contains("403"), "{failure:?}");
    let has_run = |it: &Observed| it.usage.is_some_and(|usage| usage.busy_cores > 0.0);
    assert!(node.first_is(has_run).await.usage.unwrap().memory_mib > 0.0);
}
