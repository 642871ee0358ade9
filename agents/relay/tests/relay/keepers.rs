use futures_util::SinkExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use topcluster_model::{AttemptId, Exit, JobId};
use topcluster_protocol::host::{HostToMaster, MasterToHost};
use topcluster_protocol::link;
use topcluster_protocol::node::{
    AgentToWorker, InstalledApp, NodeOrder, NodeReport, WorkerToAgent,
};
use topcluster_protocol::tls::Credential;
use topcluster_relay::{Uplink, serve};

use crate::harness::{
    ATTEMPT, Harness, KeeperLink, NODE, eventually, left, me, next, reported, settings,
};

fn pass() -> NodeOrder {
    NodeOrder::Pass { barrier: 1, ports: Vec::new() }
}

async fn served_keeper(harness: &mut Harness) -> KeeperLink {
    let mut keeper = harness.keeper().await;
    harness.order(pass()).await;
    assert_eq!(next(&mut keeper).await, Some(AgentToWorker::Order(pass())));
    keeper
}

#[tokio::test]
async fn a_keepers_last_report_comes_before_its_leaving() {
    let mut harness = Harness::new(None).await;
    let mut keeper = served_keeper(&mut harness).await;
    harness
        .send(MasterToHost::Dismiss {
            attempt: ATTEMPT,
            user: me(),
            exit: Exit::Code(3),
            failure: None,
        })
        .await;
    assert_eq!(
        next(&mut keeper).await,
        Some(AgentToWorker::Dismiss { exit: Exit::Code(3), failure: None })
    );
    keeper.send(WorkerToAgent::Report(NodeReport::Exited(Exit::Code(3)))).await.unwrap();
    drop(keeper);
    assert_eq!(harness.hear().await, reported(NodeReport::Exited(Exit::Code(3))));
    assert_eq!(harness.hear().await, left());
}

#[tokio::test]
async fn a_keeper_of_another_user_gets_no_order_and_is_ignored() {
    let mut harness = Harness::new(None).await;
    let mut stranger = harness.keeper().await;
    let order = NodeOrder::Finish;
    harness
        .send(MasterToHost::Order { node: NODE, vm: None, owner: "the owner".into(), order })
        .await;
    assert_eq!(harness.hear().await, reported(NodeReport::Finished));
    stranger.send(WorkerToAgent::Report(NodeReport::Started)).await.unwrap();
    stranger.close().await.unwrap();
    assert_eq!(harness.hear().await, left());
    assert_eq!(next(&mut stranger).await, None);
}

#[tokio::test]
async fn a_keeper_cannot_vouch_for_an_application() {
    let mut harness = Harness::new(None).await;
    let mut keeper = served_keeper(&mut harness).await;
    let app = InstalledApp { digest: "ab".into(), size_mib: 1 };
    for report in [NodeReport::Installed { app, build_kept: true }, NodeReport::Started] {
        keeper.send(WorkerToAgent::Report(report)).await.unwrap();
    }
    assert_eq!(harness.hear().await, reported(NodeReport::Started));
}

#[tokio::test]
async fn a_second_keeper_does_not_displace_the_first() {
    let mut harness = Harness::new(None).await;
    let mut first = harness.keeper().await;
    assert_eq!(next(&mut harness.introduce(ATTEMPT).await).await, None);
    harness.order(pass()).await;
    assert_eq!(next(&mut first).await, Some(AgentToWorker::Order(pass())));
    harness.expect_silence().await;
}

#[tokio::test]
async fn a_peer_that_sends_garbage_is_cut_off() {
    let mut harness = Harness::new(None).await;
    assert!(harness.connect().await.write_all(&vec![b'x'; 4 << 20]).await.is_err());
    assert!(harness.keeper().await.get_mut().write_all(&vec![b'x'; 4 << 20]).await.is_err());
    assert_eq!(harness.hear().await, left());
}

#[tokio::test]
async fn a_flooding_keeper_does_not_starve_another() {
    let mut harness = Harness::new(None).await;
    let mut flooder = served_keeper(&mut harness).await;
    let reason = "x".repeat(64 << 10);
    let flood = WorkerToAgent::Report(NodeReport::Failed { reason, site_fault: false });
    tokio::spawn(async move {
        for _ in 0..1000 {
            flooder.send(flood.clone()).await.unwrap();
        }
    });
    harness.hear().await;
    let _other = harness.introduce(AttemptId { job: JobId(2), number: 1 }).await;
    while !matches!(harness.hear().await, HostToMaster::KeeperArrived(_)) {}
    assert!(matches!(harness.hear().await, HostToMaster::Report { .. }), "the flood goes on");
}

#[tokio::test]
async fn an_older_attempt_may_only_be_cleaned_up() {
    let mut harness = Harness::new(None).await;
    let mut keeper = harness.keeper().await;
    let node = AttemptId { number: ATTEMPT.number + 1, ..ATTEMPT }.node(0);
    harness.send(MasterToHost::Order { node, vm: None, owner: me(), order: pass() }).await;
    harness.order(pass()).await;
    let reason = "attempt 1.2 was replaced by 1.3".into();
    assert_eq!(harness.hear().await, reported(NodeReport::Failed { reason, site_fault: true }));
    harness.order(NodeOrder::Finish).await;
    assert_eq!(next(&mut keeper).await, Some(AgentToWorker::Order(NodeOrder::Finish)));
}

#[tokio::test]
async fn a_restarted_agent_says_hello_with_its_keepers() {
    let mut harness = Harness::new(None).await;
    let _keeper = harness.keeper().await;
    eventually(|| {
        let keeper_list = std::fs::read_to_string(harness.path("state/keepers.json")).ok()?;
        keeper_list.contains("attempt").then_some(())
    })
    .await;
    let mut harness = Harness::start(harness.stop().await, None);
    let _keeper = harness.introduce(ATTEMPT).await;
    assert_eq!(harness.hello().await.keepers[0].keeper.attempt, ATTEMPT);
}

#[tokio::test]
async fn a_second_agent_does_not_take_the_socket() {
    let harness = Harness::new(None).await;
    let second =
        serve(settings(&harness.directory), Uplink::InProcess(tokio::io::duplex(1).0), None);
    assert!(second.await.unwrap_err().to_string().starts_with("cannot listen on"));
}

#[tokio::test]
async fn every_new_link_begins_with_hello() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("agents.pem");
    Credential::create(&path).unwrap();
    let credential = Credential::load(&path).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let masters = tokio::sync::watch::channel(vec![listener.local_addr().unwrap().to_string()]).1;
    let uplink = Uplink::Tls { masters, credential: credential.clone() };
    tokio::spawn(serve(settings(&directory), uplink, None));
    for _ in 0..3 {
        let stream = credential.accept(listener.accept().await.unwrap().0).await.unwrap();
        let first = next(&mut link::<_, HostToMaster, MasterToHost>(stream)).await;
        assert!(matches!(first, Some(HostToMaster::Hello(report)) if report.name == "host1"));
    }
}
