use topcluster_addl::Operation;
use topcluster_model::{Exit, Stream};
use topcluster_protocol::node::NodeReport;

use crate::harness::{Keeper, is_running, plan, script, shell};
use crate::parallel::{finish, gather, launch_pair, pass};

#[tokio::test]
async fn a_daemon_of_start_lives_until_stop_has_run() {
    let mut launch = script("cat pid");
    launch.start = vec![plan([shell("sleep 600 & echo $! > pid")])];
    launch.stop = vec![plan([shell("false")]), plan([shell("kill -0 $(cat pid); echo alive$?")])];
    let mut keeper = Keeper::launched(&launch).await;
    assert_eq!(keeper.agent.exit().await, Exit::Code(0));
    keeper.agent.finish().await;
    assert!(keeper.agent.log(Stream::Deploy).contains("alive0\n"));
    assert!(!is_running(keeper.agent.log(Stream::Stdout).trim()));
}

#[tokio::test]
async fn a_failed_start_fails_the_job_with_its_step_and_log() {
    let mut launch = script("echo ran");
    launch.start = vec![plan([shell("expr 600 + 66; exit 1")])];
    let mut keeper = Keeper::launched(&launch).await;
    let NodeReport::Failed { reason, site_fault: false } = keeper.agent.next().await else {
        panic!("the job did not fail by its own fault");
    };
    assert!(reason.contains("app.addl:3") && reason.contains("666"), "{reason}");
    keeper.agent.finish().await;
    assert_eq!(keeper.agent.log(Stream::Stdout), "");
}

#[tokio::test]
async fn finish_interrupts_a_start_step() {
    let mut launch = script("echo ran");
    launch.start = vec![plan([shell("echo $$; exec sleep 600")])];
    let mut keeper = Keeper::launched(&launch).await;
    let pid = keeper.agent.first_line(Stream::Deploy).await;
    keeper.agent.finish().await;
    assert!(!is_running(&pid) && keeper.left_no_files());
    assert_eq!(keeper.agent.log(Stream::Stdout), "");
}

#[tokio::test]
async fn steps_wait_at_barriers_and_can_then_reach_the_other_nodes() {
    let mut launch = script("cat first");
    let ask = shell(r#""$TOPCLUSTER_RSH" -n vm1 'echo $PLACE' > "${PLACE:-first}""#);
    launch.start = vec![plan([Operation::Barrier, ask])];
    let mut pair = launch_pair(launch).await;
    pass(&mut pair, 1).await;
    pass(&mut pair, 2).await;
    assert_eq!(pair[0].agent.exit().await, Exit::Code(0));
    assert_eq!(pair[0].agent.log(Stream::Stdout), "second\n");
    finish(&mut pair).await;
}

#[tokio::test]
async fn finish_interrupts_a_plan_at_a_barrier() {
    let mut launch = script("true");
    launch.start = vec![plan([Operation::Barrier, shell("echo beyond")])];
    let mut pair = launch_pair(launch).await;
    gather(&mut pair, 1).await;
    finish(&mut pair).await;
    assert!(!pair[0].agent.log(Stream::Deploy).contains("beyond"));
}
