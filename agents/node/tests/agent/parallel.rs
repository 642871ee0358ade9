//! Jobs of two nodes, each with a keeper of its own.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use topcluster_model::{Exit, NodeKind, Stream};
use topcluster_protocol::node::{Launch, NodeOrder, NodeReport};

use crate::harness::{Keeper, is_running, peer, script, soon};

pub(crate) async fn launch_pair(mut launch: Launch) -> [Keeper; 2] {
    launch.peers = vec![
        peer("host1", "127.0.0.1", 2, NodeKind::Physical),
        peer("vm1", "127.0.0.2", 1, NodeKind::Virtual),
    ];
    let first = Keeper::launched(&launch).await;
    launch.rank = 1;
    launch.payload.environment.push(("PLACE".into(), "second".into()));
    [first, Keeper::launched(&launch).await]
}

pub(crate) async fn gather(pair: &mut [Keeper; 2], expected: u32) -> Vec<u16> {
    let mut ports = Vec::new();
    for keeper in pair {
        match keeper.agent.next().await {
            NodeReport::Reached { barrier, port } if barrier == expected => ports.push(port),
            other => panic!("unexpected {other:?}"),
        }
    }
    ports
}

pub(crate) async fn pass(pair: &mut [Keeper; 2], barrier: u32) {
    let ports = gather(pair, barrier).await;
    for keeper in pair {
        keeper.agent.order(NodeOrder::Pass { barrier, ports: ports.clone() }).await;
    }
}

pub(crate) async fn finish(pair: &mut [Keeper; 2]) {
    for keeper in pair {
        keeper.agent.finish().await;
    }
}

async fn run_on_pair(text: &str) -> (Exit, String, String) {
    let mut pair = launch_pair(script(text)).await;
    pass(&mut pair, 1).await;
    let exit = pair[0].agent.exit().await;
    finish(&mut pair).await;
    (exit, pair[0].agent.log(Stream::Stdout), pair[0].agent.log(Stream::Stderr))
}

#[tokio::test]
async fn a_remote_command_has_the_streams_and_gives_its_status() {
    let text = r#"echo input | "$TOPCLUSTER_RSH" -x vm1 'cat; echo $PLACE >&2;' exit 7"#;
    assert_eq!(run_on_pair(text).await, (Exit::Code(7), "input\n".into(), "second\n".into()));
}

#[tokio::test]
async fn bulk_data_flows_both_ways_at_once() {
    let text = r#"seq 500000 > sent; "$TOPCLUSTER_RSH" 127.0.0.2 cat < sent | cmp - sent"#;
    assert_eq!(run_on_pair(text).await, (Exit::Code(0), String::new(), String::new()));
}

#[tokio::test]
async fn a_remote_command_may_leave_its_input_unread() {
    let outcome = run_on_pair(r#"yes | "$TOPCLUSTER_RSH" vm1 head -n 2"#).await;
    assert_eq!(outcome, (Exit::Code(0), "y\ny\n".into(), String::new()));
}

#[tokio::test]
async fn mpi_launchers_are_pointed_at_every_core() {
    let text = r#"cat "$HYDRA_HOST_FILE"; [ "$("$HYDRA_LAUNCHER_EXEC" vm1 pwd)" = "$PWD" ]"#;
    let (exit, output, _) = run_on_pair(text).await;
    assert_eq!((exit, &*output), (Exit::Code(0), "127.0.0.1\n127.0.0.1\n127.0.0.2\n"));
}

#[tokio::test]
async fn a_host_outside_the_job_is_refused_by_name() {
    let (exit, _, errors) = run_on_pair(r#""$TOPCLUSTER_RSH" vm9 true"#).await;
    assert_eq!(exit, Exit::Code(255));
    assert!(
        errors.contains("`vm9` is not one of this job's nodes, which are host1, vm1"),
        "{errors}"
    );
}

#[tokio::test]
async fn finish_ends_remote_commands_and_removes_the_directory() {
    let text = r#""$TOPCLUSTER_RSH" vm1 'sleep 600 > /dev/null 2>&1 & echo $! $PWD'"#;
    let (_, output, _) = run_on_pair(text).await;
    let (pid, directory) = output.trim().split_once(' ').unwrap();
    assert!(!is_running(pid));
    assert!(!std::path::Path::new(directory).parent().unwrap().exists());
}

#[tokio::test]
async fn a_peer_without_the_secret_is_turned_away_and_finish_ends_the_barrier() {
    let mut pair = launch_pair(script("echo ran")).await;
    let ports = gather(&mut pair, 1).await;
    let mut stranger = TcpStream::connect(("127.0.0.2", ports[1])).await.unwrap();
    stranger.write_all(&[0; 64]).await.unwrap();
    let mut heard = Vec::new();
    soon(stranger.read_to_end(&mut heard)).await.unwrap();
    assert_eq!(heard.len(), 32, "only the challenge");

    finish(&mut pair).await;
    assert_eq!(pair[0].agent.log(Stream::Stdout), "");
}
