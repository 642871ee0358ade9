//! A shell script stands in for the node agent, to die and to hang on cue.

use std::fs;

use futures_util::SinkExt;
use topcluster_addl::Installation;
use topcluster_model::InstallMethod;
use topcluster_protocol::link;
use topcluster_protocol::node::{
    AgentToWorker, CallFailure, Install, InstalledApp, NodeOrder, NodeReport, WorkerToAgent,
};

use crate::harness::{Harness, eventually, left, next, reported};

async fn harness_with(script: &str) -> Harness {
    let harness = Harness::new(None).await;
    fs::write(harness.path("agent.sh"), format!("cd \"${{0%/*}}\"\n{script}")).unwrap();
    let result = tokio::fs::File::create(harness.path("result")).await.unwrap();
    link::<_, (), _>(result).send(WorkerToAgent::Report(installed())).await.unwrap();
    harness
}

fn install(harness: &Harness) -> NodeOrder {
    NodeOrder::Install(Box::new(Install {
        installation: Installation { digest: "ab".into(), ..Installation::default() },
        method: InstallMethod::Build,
        root: harness.path("apps"),
        evict: Vec::new(),
        cores: 1,
    }))
}

fn installed() -> NodeReport {
    let app = InstalledApp { digest: "ab".into(), size_mib: 1 };
    NodeReport::Installed { app, build_kept: false }
}

#[tokio::test]
async fn a_repeated_install_runs_once_and_gets_the_replies() {
    let script = "echo $1 >>runs; grep -qz last-chunk && cat result >&0";
    let mut harness = harness_with(script).await;
    let mut keeper = harness.keeper().await;
    let reply = NodeOrder::Reply { call: 1, result: Err(CallFailure("last-chunk".into())) };
    for order in [install(&harness), install(&harness), reply.clone()] {
        harness.order(order).await;
    }
    assert_eq!(harness.hear().await, reported(installed()));
    harness.order(install(&harness)).await;
    assert_eq!(harness.hear().await, reported(installed()));
    assert_eq!(fs::read_to_string(harness.path("runs")).unwrap(), "install\n");
    harness.order(reply.clone()).await;
    assert_eq!(next(&mut keeper).await, Some(AgentToWorker::Order(reply)));
}

#[tokio::test]
async fn a_worker_that_dies_silently_fails_the_install() {
    let mut harness = harness_with("exit 7").await;
    let _keeper = harness.keeper().await;
    harness.order(install(&harness)).await;
    let reason = "the install worker ended without a result (exit status: 7)".into();
    assert_eq!(
        harness.hear().await,
        reported(NodeReport::InstallFailed { digest: "ab".into(), reason, worker_died: true })
    );
}

#[tokio::test]
async fn a_workers_children_end_with_the_keeper_or_the_job() {
    for keeper_leaves in [true, false] {
        let mut harness = harness_with("sleep 100 & echo $! >child; wait").await;
        let keeper = harness.keeper().await;
        harness.order(install(&harness)).await;
        let child: u32 =
            eventually(|| fs::read_to_string(harness.path("child")).ok()?.trim().parse().ok())
                .await;
        let runs = || fs::read_link(format!("/proc/{child}/exe")).is_ok();
        assert!(runs());
        if keeper_leaves {
            drop(keeper);
            assert_eq!(harness.hear().await, left());
        } else {
            harness.order(NodeOrder::Finish).await;
        }
        eventually(|| (!runs()).then_some(())).await;
    }
}
