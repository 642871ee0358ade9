use std::time::Duration;

use topcluster_addl::EnvChange;
use topcluster_model::{Exit, Stream};
use topcluster_protocol::node::{Call, NodeOrder, NodeReport};

use crate::harness::{Keeper, is_running, program, run, script};

#[tokio::test]
async fn the_exit_code_and_both_streams_come_back() {
    let outcome =
        run(&script("echo out; echo one > /dev/stderr; echo two > /dev/stderr; exit 3")).await;
    assert_eq!(outcome, (Exit::Code(3), "out\n".into(), "one\ntwo\n".into()));
}

#[tokio::test]
async fn a_death_by_signal_is_reported_as_such() {
    assert_eq!(run(&script("kill -KILL $$")).await.0, Exit::Signal(9));
    assert_eq!(run(&script("kill -40 $$")).await.0, Exit::Signal(40));
}

#[tokio::test]
async fn a_payload_that_signals_its_group_does_not_hit_the_keeper() {
    assert_eq!(run(&script("kill 0")).await.0, Exit::Signal(15));
}

#[tokio::test]
async fn arguments_arrive_byte_for_byte() {
    let arguments = ["[%s]", "", " a  b ", "$HOME", "`id`;*", "'\"\\", "line\nbreak", "żółć"];
    let expected: String = arguments[1..].iter().map(|argument| format!("[{argument}]")).collect();
    assert_eq!(run(&program("printf", &arguments)).await.1, expected);
}

#[tokio::test]
async fn the_environment_is_layered_and_has_no_token() {
    let mut launch = program("env", &[]);
    let set = |name: &str| EnvChange::Set { name: name.into(), value: "application".into() };
    let prepend = EnvChange::Prepend { name: "PATH".into(), value: "/app/bin".into() };
    launch.environment = vec![set("A"), set("B"), prepend];
    launch.payload.environment = vec![("B".into(), "job".into())];
    let (_, output, _) = run(&launch).await;
    for expected in [
        "INHERITED=kept",
        "A=application",
        "B=job",
        "PATH=/app/bin:/usr/local/bin:/usr/bin:/bin",
        "TOPCLUSTER_JOB_ID=7",
        "TOPCLUSTER_NODES=1",
        "TOPCLUSTER_CORES=2",
    ] {
        assert!(output.lines().any(|line| line == expected), "no {expected} in {output}");
    }
    assert!(output.contains("HOME=/") && output.contains("USER="), "{output}");
    assert!(!output.contains("the token") && !output.contains("HYDRA_"), "{output}");
}

#[tokio::test]
async fn the_executable_is_found_on_the_jobs_own_path() {
    let mut keeper = Keeper::start().await;
    keeper.write_script("only-here", "exit 42", 0o755);
    let mut launch = program("only-here", &[]);
    launch.payload.environment = vec![("PATH".into(), keeper.path("").display().to_string())];
    keeper.agent.launch(&launch).await;
    assert_eq!(keeper.agent.exit().await, Exit::Code(42));
}

#[tokio::test]
async fn an_executable_that_cannot_start_is_the_jobs_own_failure() {
    let (exit, _, errors) = run(&program("no-such-program", &[])).await;
    assert_eq!(exit, Exit::Code(127));
    assert!(errors.contains("cannot run `no-such-program`: No such file"), "{errors}");
    assert_eq!(run(&program("/etc/passwd", &[])).await.0, Exit::Code(126));
    assert_eq!(run(&program("true", &["a\0b"])).await.0, Exit::Code(126));
}

#[tokio::test]
async fn an_unusable_file_fails_the_job_and_not_the_site() {
    let mut launches = [(); 4].map(|()| script("true"));
    launches[0].payload.input = Some("absent.txt".into());
    launches[1].payload.input = Some("/etc".into());
    launches[2].payload.output = Some("absent/out".into());
    launches[3].payload.working_directory = Some("/dev/null/work".into());
    for (launch, name) in
        launches.iter().zip(["absent.txt", "/etc", "absent/out", "/dev/null/work"])
    {
        let mut keeper = Keeper::launched(launch).await;
        let report = keeper.agent.next().await;
        assert!(
            matches!(&report, NodeReport::Failed { reason, site_fault: false } if reason.contains(name)),
            "{report:?}"
        );
        keeper.agent.finish().await;
        assert!(keeper.left_no_files());
    }
}

#[tokio::test]
async fn output_and_error_may_share_a_named_file() {
    let mut keeper = Keeper::start().await;
    std::fs::write(keeper.path("in"), "input\n").unwrap();
    std::fs::write(keeper.path("both"), "from an earlier run\n").unwrap();
    let mut launch = script("cat; echo error >&2; echo output");
    launch.payload.working_directory = Some(keeper.path(""));
    launch.payload.input = Some("in".into());
    launch.payload.output = Some("both".into());
    launch.payload.error = Some("./both".into());
    keeper.agent.launch(&launch).await;
    assert_eq!(keeper.agent.exit().await, Exit::Code(0));
    let expected = "input\nerror\noutput\n";
    assert_eq!(std::fs::read_to_string(keeper.path("both")).unwrap(), expected);
    assert_eq!(keeper.agent.log(Stream::Stdout), expected);
    assert_eq!(keeper.agent.log(Stream::Stderr), "");
}

#[tokio::test]
async fn output_may_be_discarded() {
    let mut launch = script("echo lost && echo kept >&2");
    launch.payload.output = Some("/dev/null".into());
    assert_eq!(run(&launch).await, (Exit::Code(0), String::new(), "kept\n".into()));
}

#[tokio::test]
async fn the_working_directory_is_private_and_empty() {
    assert_eq!(run(&script("ls -A; stat -c %a . ..")).await.1, "700\n700\n");
}

#[tokio::test]
async fn large_output_is_complete_before_the_exit() {
    let expected: String = (1..=1_000_000).map(|number| format!("{number}\n")).collect();
    let (exit, output, _) = run(&program("seq", &["1000000"])).await;
    assert_eq!((exit, output.len()), (Exit::Code(0), expected.len()));
    assert!(output == expected);
}

#[tokio::test]
async fn the_wall_time_ends_even_a_payload_that_ignores_sigterm_unless_the_placeholder_was_retimed()
{
    for (is_retimed, seconds, exit) in [(false, 600, Exit::TimedOut), (true, 3, Exit::Code(0))] {
        let mut launch = script(&format!("trap '' TERM; sleep {seconds}"));
        launch.payload.wall_time = Some(Duration::from_millis(1));
        let mut keeper = Keeper::launched(&launch).await;
        assert_eq!(keeper.agent.next().await, NodeReport::Started);
        let NodeReport::Call { call, request: Call::IsRetimed } = keeper.agent.next().await else {
            panic!("the node did not ask");
        };
        let result = Ok(topcluster_protocol::pack(&is_retimed).unwrap());
        keeper.agent.order(NodeOrder::Reply { call, result }).await;
        assert_eq!(keeper.agent.exit().await, exit);
    }
}

#[tokio::test]
async fn a_daemon_that_the_payload_left_is_gone_before_the_exit() {
    let daemon = r#"setsid sh -c 'trap "" TERM; echo $$ > pid; exec sleep 600' &"#;
    let text = format!("({daemon}); until [ -s pid ]; do sleep 0.05; done; cat pid");
    let mut keeper = Keeper::launched(&script(&text)).await;
    assert_eq!(keeper.agent.exit().await, Exit::Code(0));
    assert!(!is_running(keeper.agent.log(Stream::Stdout).trim()));
}

#[tokio::test]
async fn a_lone_node_can_start_commands_on_itself() {
    let text = r#""$TOPCLUSTER_RSH" "$(head -n 1 "$TOPCLUSTER_HOSTFILE")" echo here"#;
    assert_eq!(run(&script(text)).await, (Exit::Code(0), "here\n".into(), String::new()));
}
