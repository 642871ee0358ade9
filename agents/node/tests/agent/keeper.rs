use futures_util::SinkExt;
use nix::sys::signal::Signal;
use topcluster_model::{Exit, Stream};
use topcluster_protocol::node::{AgentToWorker, CallFailure, NodeOrder, NodeReport};

use crate::harness::{Keeper, is_running, script, until};

const SLEEPER: &str = "echo $$; exec sleep 600";

#[tokio::test]
async fn repeated_orders_are_answered_and_not_carried_out_again() {
    let launch = script("echo once; mkdir locked; touch locked/file; chmod 500 locked; exit 5");
    let mut keeper = Keeper::launched(&launch).await;
    assert_eq!(keeper.agent.exit().await, Exit::Code(5));
    keeper.agent.launch(&launch).await;
    assert_eq!(keeper.agent.next().await, NodeReport::Exited(Exit::Code(5)));
    keeper.agent.finish().await;
    keeper.agent.finish().await;
    assert_eq!(keeper.agent.log(Stream::Stdout), "once\n");
    assert!(keeper.left_no_files());
}

#[tokio::test]
async fn a_launch_that_comes_after_finish_starts_nothing() {
    let mut keeper = Keeper::start().await;
    keeper.agent.finish().await;
    keeper.agent.launch(&script("true")).await;
    assert!(matches!(keeper.agent.next().await, NodeReport::Failed { site_fault: true, .. }));
    keeper.agent.finish().await;
    assert!(keeper.left_no_files());
}

#[tokio::test]
async fn a_dismissed_keeper_kills_the_payload_and_exits_as_told() {
    let mut keeper = Keeper::launched(&script(SLEEPER)).await;
    let pid = keeper.agent.first_line(Stream::Stdout).await;
    keeper
        .agent
        .link
        .send(AgentToWorker::Dismiss { exit: Exit::Code(9), failure: None })
        .await
        .unwrap();
    assert_eq!(keeper.status().await, Some(9));
    assert!(!is_running(&pid) && keeper.left_no_files());
}

#[tokio::test]
async fn finish_lets_a_running_payload_write_its_last_output() {
    let text = "trap 'echo goodbye; exit' TERM; echo $$; while :; do sleep 0.1; done";
    let mut keeper = Keeper::launched(&script(text)).await;
    let pid = keeper.agent.first_line(Stream::Stdout).await;
    keeper.agent.finish().await;
    assert_eq!(keeper.agent.log(Stream::Stdout), format!("{pid}\ngoodbye\n"));
    assert!(!is_running(&pid) && keeper.left_no_files());
}

#[tokio::test]
async fn a_call_is_repeated_until_it_has_a_reply() {
    let mut keeper = Keeper::launched(&script("echo hello")).await;
    assert_eq!(keeper.agent.receive().await, Some(NodeReport::Started));
    let unanswered = keeper.agent.receive().await;
    assert!(matches!(unanswered, Some(NodeReport::Call { .. })));
    assert_eq!(keeper.agent.receive().await, unanswered);
    assert_eq!(keeper.agent.exit().await, Exit::Code(0));
    assert_eq!(keeper.agent.log(Stream::Stdout), "hello\n");
}

#[tokio::test]
async fn a_refused_log_does_not_delay_the_exit() {
    let mut keeper = Keeper::launched(&script("echo hello")).await;
    loop {
        match keeper.agent.receive().await.unwrap() {
            NodeReport::Call { call, .. } => {
                let result = Err(CallFailure("full".into()));
                keeper.agent.order(NodeOrder::Reply { call, result }).await;
            }
            NodeReport::Started => {}
            report => break assert_eq!(report, NodeReport::Exited(Exit::Code(0))),
        }
    }
}

#[tokio::test]
async fn the_payload_carries_on_while_the_host_agent_is_away() {
    let mut keeper = Keeper::start().await;
    let text =
        "echo start; until [ -e go ]; do sleep 0.05; done; head -c 3000000 /dev/zero; touch done";
    let mut launch = script(text);
    launch.payload.working_directory = Some(keeper.path(""));
    keeper.agent.launch(&launch).await;
    keeper.agent.first_line(Stream::Stdout).await;
    let (go, done) = (keeper.path("go"), keeper.path("done"));
    keeper
        .reconnect(async {
            std::fs::write(go, "").unwrap();
            until(|| done.exists()).await;
        })
        .await;
    assert_eq!(keeper.agent.exit().await, Exit::Code(0));
    assert_eq!(keeper.agent.log(Stream::Stdout).len(), "start\n".len() + 3_000_000);

    keeper.reconnect(async {}).await;
    assert_eq!(keeper.agent.next().await, NodeReport::Exited(Exit::Code(0)));
}

#[tokio::test]
async fn a_signal_from_the_scheduler_is_not_the_jobs_exit() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let mut keeper = Keeper::launched(&script(SLEEPER)).await;
        let pid = keeper.agent.first_line(Stream::Stdout).await;
        keeper.signal(signal);
        assert_eq!(keeper.agent.try_next().await, None);
        assert_eq!(keeper.status().await, Some(143));
        assert!(!is_running(&pid) && keeper.left_no_files());
    }
}

#[tokio::test]
async fn a_payload_that_dies_of_the_schedulers_signal_first_reports_no_exit() {
    let mut keeper = Keeper::launched(&script(SLEEPER)).await;
    let pid = keeper.agent.first_line(Stream::Stdout).await;
    // While the keeper is stopped, the time between the two signals does not matter.
    keeper.signal(Signal::SIGSTOP);
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.parse().unwrap()), Signal::SIGTERM)
        .unwrap();
    until(|| !is_running(&pid)).await;
    keeper.signal(Signal::SIGTERM);
    keeper.signal(Signal::SIGCONT);
    assert_eq!(keeper.agent.try_next().await, None);
    assert_eq!(keeper.status().await, Some(143));
}

#[tokio::test]
async fn the_payload_dies_with_a_killed_keeper() {
    let mut keeper = Keeper::launched(&script(SLEEPER)).await;
    let pid = keeper.agent.first_line(Stream::Stdout).await;
    assert!(is_running(&pid));
    keeper.signal(Signal::SIGKILL);
    until(|| !is_running(&pid)).await;
}
