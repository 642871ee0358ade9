use nix::sys::signal::Signal;
use topcluster_model::setup::{Script, Tasks};
use topcluster_model::{Exit, Stream};
use topcluster_protocol::node::{Launch, NodeReport};

use crate::harness::{Keeper, program, run};

fn batch(text: &str, script: Script) -> Launch {
    let mut launch = program("/bin/sh", &[]);
    launch.payload.setup.script = Some(Script { text: text.into(), ..script });
    launch
}

#[tokio::test]
async fn a_directory_that_the_node_lacks_fails_the_job_before_it_runs() {
    let mut launch = batch("true", Script::default());
    launch.payload.working_directory = Some("/absent".into());
    let report = Keeper::launched(&launch).await.agent.next().await;
    let NodeReport::Failed { reason, site_fault: false } = report else { panic!("{report:?}") };
    assert!(reason.starts_with("cannot use /absent as the working directory: No such"), "{reason}");
}

#[tokio::test]
async fn only_the_chosen_limits_of_the_submitter_go_with_the_job() {
    let limits = [("NOFILE".into(), 77), ("STACK".into(), 1 << 20)].into();
    let script = Script { limits, propagated: Some(vec!["NOFILE".into()]), ..Script::default() };
    let output = run(&batch("ulimit -n; ulimit -s", script)).await.1;
    assert!(output.starts_with("77\n") && !output.contains("1024"), "{output}");
}

#[tokio::test]
async fn tasks_are_counted_apart_from_cores() {
    let tasks = Tasks { cores_each: Some(2), ..Tasks::default() };
    let text = "echo $SLURM_TASKS_PER_NODE $SLURM_CPUS_ON_NODE $(wc -l <$HYDRA_HOST_FILE)";
    assert_eq!(run(&batch(text, Script { tasks, ..Script::default() })).await.1, "1 2 1\n");
}

#[tokio::test]
async fn a_signal_for_the_keeper_reaches_the_script_and_ends_nothing() {
    let text = "trap 'exit 7' USR1; echo ready; sleep 600 & wait";
    let mut keeper = Keeper::launched(&batch(text, Script::default())).await;
    keeper.agent.first_line(Stream::Stdout).await;
    keeper.signal(Signal::SIGUSR1);
    assert_eq!(keeper.agent.exit().await, Exit::Code(7));
}
