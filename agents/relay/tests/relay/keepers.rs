#![cfg(test)]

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
use topcluster_relay::{RelayError, Uplink, serve};

use crate::rig::{ATTEMPT, KeeperLink, NODE, Rig, eventually, left, me, next, reported, settings};

fn pass() -> NodeOrder {
    NodeOrder::Pass { barrier: 1, ports: Vec::new() }
}

async fn served_keeper(rig: &mut Rig) -> KeeperLink {
    let mut keeper = rig.keeper().await;
    rig.order(pass()).await;
    assert_eq!(next(&mut keeper).await, Some(AgentToWorker::Order(pass())));
    keeper
}

#[tokio::test]
async fn a_keepers_last_report_comes_before_its_leaving() {
    let mut rig = Rig::new(None).await;
    let mut keeper = served_keeper(&mut rig).await;
    rig.send(MasterToHost::Dismiss { attempt: ATTEMPT, user: me(), exit: Exit::Code(3) }).await;
    assert_eq!(next(&mut keeper).await, Some(AgentToWorker::Dismiss { exit: Exit::Code(3) }));
    keeper.send(WorkerToAgent::Report(NodeReport::Exited(Exit::Code(3)))).await.unwrap();
    drop(keeper);
    assert_eq!(rig.hear().await, reported(NodeReport::Exited(Exit::Code(3))));
    assert_eq!(rig.hear().await, left());
}

#[tokio::test]
async fn a_keeper_of_another_user_gets_no_order_and_no_hearing() {
    let mut rig = Rig::new(None).await;
    let mut stranger = rig.keeper().await;
    let order = NodeOrder::Finish;
    rig.send(MasterToHost::Order { node: NODE, vm: None, owner: "the owner".into(), order }).await;
    assert_eq!(rig.hear().await, reported(NodeReport::Finished));
    stranger.send(WorkerToAgent::Report(NodeReport::Started)).await.unwrap();
    stranger.close().await.unwrap();
    assert_eq!(rig.hear().await, left());
    assert_eq!(next(&mut stranger).await, None);
}

#[tokio::test]
async fn a_keeper_cannot_vouch_for_an_application() {
    let mut rig = Rig::new(None).await;
    let mut keeper = served_keeper(&mut rig).await;
    let app = InstalledApp { digest: "ab".into(), size_mib: 1 };
    for report in [NodeReport::Installed { app, build_kept: true }, NodeReport::Started] {
        keeper.send(WorkerToAgent::Report(report)).await.unwrap();
    }
    assert_eq!(rig.hear().await, reported(NodeReport::Started));
}

#[tokio::test]
async fn a_second_keeper_does_not_displace_the_first() {
    let mut rig = Rig::new(None).await;
    let mut first = rig.keeper().await;
    assert_eq!(next(&mut rig.introduce(ATTEMPT).await).await, None);
    rig.order(pass()).await;
    assert_eq!(next(&mut first).await, Some(AgentToWorker::Order(pass())));
    rig.expect_silence().await;
}

#[tokio::test]
async fn a_babbling_peer_is_cut_off() {
    let mut rig = Rig::new(None).await;
    assert!(rig.connect().await.write_all(&vec![b'x'; 4 << 20]).await.is_err());
    assert!(rig.keeper().await.get_mut().write_all(&vec![b'x'; 4 << 20]).await.is_err());
    assert_eq!(rig.hear().await, left());
}

#[tokio::test]
async fn a_flooding_keeper_does_not_starve_another() {
    let mut rig = Rig::new(None).await;
    let mut flooder = served_keeper(&mut rig).await;
    let reason = "x".repeat(64 << 10);
    let flood = WorkerToAgent::Report(NodeReport::Failed { reason, site_fault: false });
    tokio::spawn(async move {
        for _ in 0..1000 {
            flooder.send(flood.clone()).await.unwrap();
        }
    });
    rig.hear().await;
    let _other = rig.introduce(AttemptId { job: JobId(2), number: 1 }).await;
    while !matches!(rig.hear().await, HostToMaster::KeeperArrived(_)) {}
    assert!(matches!(rig.hear().await, HostToMaster::Report { .. }), "the flood goes on");
}

#[tokio::test]
async fn an_older_attempt_may_only_be_wound_up() {
    let mut rig = Rig::new(None).await;
    let mut keeper = rig.keeper().await;
    let node = AttemptId { number: ATTEMPT.number + 1, ..ATTEMPT }.node(0);
    rig.send(MasterToHost::Order { node, vm: None, owner: me(), order: pass() }).await;
    rig.order(pass()).await;
    let reason = "attempt 1.2 was replaced by 1.3".into();
    assert_eq!(rig.hear().await, reported(NodeReport::Failed { reason, site_fault: true }));
    rig.order(NodeOrder::Finish).await;
    assert_eq!(next(&mut keeper).await, Some(AgentToWorker::Order(NodeOrder::Finish)));
}

#[tokio::test]
async fn a_restarted_agent_says_hello_with_its_keepers() {
    let mut rig = Rig::new(None).await;
    let _keeper = rig.keeper().await;
    eventually(|| {
        let roster = std::fs::read_to_string(rig.path("state/keepers.json")).ok()?;
        roster.contains("attempt").then_some(())
    })
    .await;
    let mut rig = Rig::start(rig.stop().await, None);
    let _keeper = rig.introduce(ATTEMPT).await;
    assert_eq!(rig.hello().await.keepers[0].keeper.attempt, ATTEMPT);
}

#[tokio::test]
async fn a_second_agent_does_not_take_the_socket() {
    let rig = Rig::new(None).await;
    let second = serve(settings(&rig.directory), Uplink::InProcess(tokio::io::duplex(1).0), None);
    assert!(matches!(second.await, Err(RelayError::Listen { .. })));
}

#[tokio::test]
async fn every_new_link_begins_with_hello() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("agents.pem");
    Credential::create(&path).unwrap();
    let credential = Credential::load(&path).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let master = listener.local_addr().unwrap().to_string();
    let uplink = Uplink::Tls { master, credential: credential.clone() };
    tokio::spawn(serve(settings(&directory), uplink, None));
    for _ in 0..3 {
        let stream = credential.accept(listener.accept().await.unwrap().0).await.unwrap();
        let first = next(&mut link::<_, HostToMaster, MasterToHost>(stream)).await;
        assert!(matches!(first, Some(HostToMaster::Hello(report)) if report.name == "host1"));
    }
}
