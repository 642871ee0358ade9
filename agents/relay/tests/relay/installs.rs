#![cfg(test)]
//! A shell script stands in for the node agent, to die and to hang on cue.

use std::fs;

use futures_util::SinkExt;
use topcluster_addl::Installation;
use topcluster_protocol::link;
use topcluster_protocol::node::{
    AgentToWorker, Install, InstallMethod, InstalledApp, NodeOrder, NodeReport, WorkerToAgent,
};

use crate::rig::{Rig, eventually, left, next, reported};

async fn rig_with(script: &str) -> Rig {
    let rig = Rig::new(None).await;
    fs::write(rig.path("agent.sh"), format!("cd \"${{0%/*}}\"\n{script}")).unwrap();
    let result = tokio::fs::File::create(rig.path("result")).await.unwrap();
    link::<_, (), _>(result).send(WorkerToAgent::Report(installed())).await.unwrap();
    rig
}

fn install(rig: &Rig) -> NodeOrder {
    NodeOrder::Install(Box::new(Install {
        installation: Installation { digest: "ab".into(), ..Installation::default() },
        method: InstallMethod::Build,
        root: rig.path("apps"),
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
    let mut rig = rig_with(script).await;
    let mut keeper = rig.keeper().await;
    let reply = NodeOrder::Reply { call: 1, result: Err("last-chunk".into()) };
    for order in [install(&rig), install(&rig), reply.clone()] {
        rig.order(order).await;
    }
    assert_eq!(rig.hear().await, reported(installed()));
    rig.order(install(&rig)).await;
    assert_eq!(rig.hear().await, reported(installed()));
    assert_eq!(fs::read_to_string(rig.path("runs")).unwrap(), "install\n");
    rig.order(reply.clone()).await;
    assert_eq!(next(&mut keeper).await, Some(AgentToWorker::Order(reply)));
}

#[tokio::test]
async fn a_worker_that_dies_silently_fails_the_install() {
    let mut rig = rig_with("exit 7").await;
    let _keeper = rig.keeper().await;
    rig.order(install(&rig)).await;
    let reason = "the install worker ended without a result (exit status: 7)".into();
    assert_eq!(
        rig.hear().await,
        reported(NodeReport::InstallFailed { digest: "ab".into(), reason })
    );
}

#[tokio::test]
async fn a_workers_children_end_with_the_keeper_or_the_job() {
    for keeper_leaves in [true, false] {
        let mut rig = rig_with("sleep 100 & echo $! >child; wait").await;
        let keeper = rig.keeper().await;
        rig.order(install(&rig)).await;
        let child: u32 =
            eventually(|| fs::read_to_string(rig.path("child")).ok()?.trim().parse().ok()).await;
        let runs = || fs::read_link(format!("/proc/{child}/exe")).is_ok();
        assert!(runs());
        if keeper_leaves {
            drop(keeper);
            assert_eq!(rig.hear().await, left());
        } else {
            rig.order(NodeOrder::Finish).await;
        }
        eventually(|| (!runs()).then_some(())).await;
    }
}
