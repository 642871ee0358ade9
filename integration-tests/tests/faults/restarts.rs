use topcluster_integration_tests::{Job, Jsdl, wait_until};

use super::support::{gated, running_again, site_with};

/// Each action lasts until the test lets it end.
const GATED_APP: &str = r#"<top name="gated" version="1">
    <action name="deploy"><run>echo deployed; until [ -e /home/deploy.go ]; do sleep 0.1; done</run></action>
    <action name="start"><run>echo begun; until [ -e /home/start.go ]; do sleep 0.1; done</run></action>
</top>"#;

#[track_caller]
fn doing(job: &Job, detail: &str) {
    job.reach(detail, |status| status["detail"].as_str().unwrap().starts_with(detail));
}

#[test]
fn a_job_runs_once_although_the_master_is_killed_in_each_of_its_phases() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    root.write("/run/gated.addl", GATED_APP);
    root.topcluster(&["apps", "add", "/run/gated.addl"]).assert_code(0);
    let blocker = alice.sh("sbatch --parsable --exclusive --wrap 'sleep 600'");
    let job = alice.submit(&gated("job").app("gated"));
    site.restart_master();
    doing(&job, "waiting in the scheduler");
    site.kill("master");
    alice.sh(&format!("scancel {blocker}"));
    wait_until("the placeholder to start", || {
        root.run(&["pgrep", "-f", "topcluster-node keep"]).code == Some(0)
    });
    site.revive("master");
    site.await_master();
    for (phase, step) in [("installing", "deploy"), ("starting", "start")] {
        doing(&job, phase);
        site.restart_master();
        root.sh(&format!("touch /home/{step}.go"));
    }
    job.await_output("started");
    site.kill("master");
    alice.sh("touch job.go; flock job.runs true");
    site.revive("master");
    site.await_master();
    assert_eq!(job.completed()["attempts"], 1);
    assert_eq!((&*job.output(), &*alice.sh("cat job.runs")), ("started\nended\n", "run\n"));
    let deployment = alice.topcluster(&["logs", "--deploy", &job.id]).text();
    assert_eq!(["deployed\n", "begun\n"].map(|line| deployment.matches(line).count()), [1, 1]);

    root.sh("kill -STOP $(cat /run/sandbox/libvirtd.pid)");
    let guest = alice.submit(&Jsdl::sh("echo once").in_registered_vm());
    doing(&guest, "booting a VM");
    site.restart_master();
    root.sh("scontrol update PartitionName=virtual State=DOWN; kill -CONT $(cat /run/sandbox/libvirtd.pid)");
    guest.reach("its inner job", |status| status["inner_job"].is_string());
    site.restart_master();
    root.sh("scontrol update PartitionName=virtual State=UP");
    guest.await_output("once");
    site.restart_master();
    assert_eq!((guest.completed()["attempts"].as_u64(), &*guest.output()), (Some(1), "once\n"));
    site.assert_nothing_is_left();
}

#[test]
fn jobs_run_on_while_their_agent_libvirtd_and_slurmctld_restart() {
    let site = site_with("1", &[]);
    let alice = site.alice();
    let physical = alice.submit(&gated("job"));
    let guest = alice.submit(&Jsdl::sh("while :; do echo tick; sleep 0.2; done").in_direct_vm());
    for daemon in ["host1-agent", "libvirtd", "slurmctld"] {
        guest.await_output("tick");
        site.kill(daemon);
        let before = guest.output().len();
        site.revive(daemon);
        wait_until("more output", || guest.output().len() > before + 20);
    }
    alice.sh("touch job.go");
    assert_eq!(physical.completed()["attempts"], 1);
    assert_eq!(guest.cancel()["attempts"], 1);
    assert_eq!(alice.sh("cat job.runs"), "run\n");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_host_that_is_cut_off_reports_later_or_stops_its_job_before_that_starts_elsewhere() {
    let site = site_with("2", &["jobs.lease=20s"]);
    let (alice, root) = (site.alice(), site.root());
    let brief = alice.submit(&gated("brief").host("host1"));
    brief.await_output("started");
    root.sh("ip link set host1 down");
    alice.sh("touch brief.go; flock brief.runs true");
    root.sh("ip link set host1 up");
    assert_eq!(
        (brief.completed()["attempts"].as_u64(), &*brief.output()),
        (Some(1), "started\nended\n")
    );

    let job = alice.submit(&gated("job"));
    job.await_output("started");
    let host = job.status()["nodes"][0]["host"].as_str().unwrap().to_owned();
    // Slurm would take five minutes to come to this view.
    root.sh(&format!(
        "ip link set {host} down; scontrol update NodeName={host} State=DOWN Reason=silent"
    ));
    site.kill(&format!("{host}-agent"));
    site.revive(&format!("{host}-agent"));
    assert_ne!(running_again(&job, 2)["nodes"][0]["host"], *host);
    job.await_output("started");
    // Slurm refuses to resume a host that has come back by itself.
    root.sh(&format!("ip link set {host} up; scontrol update NodeName={host} State=RESUME || :"));
    alice.sh("touch job.go");
    assert_eq!(job.result(), "started\nended\n");
    assert_eq!(alice.sh("cat job.runs"), "run\nrun\n");
    alice.submit(&Jsdl::sh("true").host(&host)).completed();
    site.assert_nothing_is_left();
}

#[test]
fn following_a_log_misses_nothing_across_a_requeue_and_a_restart_of_the_master() {
    let site = site_with("1", &[]);
    let alice = site.alice();
    // The shell would say "Terminated" if Slurm's signal reached its child first.
    let script = "exec 2>/dev/null; echo run; [ -e again ] && echo second; touch again\n\
                  until [ -e go ]; do sleep 0.1; done; echo end";
    let job = alice.submit_script(script, &[]);
    alice.sh(&format!("(topcluster logs -f {} >followed; touch done) >/dev/null 2>&1 &", job.id));
    let follower_has =
        |text: &str| wait_until(text, || alice.sh("cat followed || true").contains(text));
    follower_has("run");
    let placeholder = job.status()["placeholder"].as_str().unwrap().to_owned();
    site.root().sh(&format!("scontrol requeue {placeholder}"));
    wait_until("the second attempt", || {
        // Slurm would wait two minutes before it starts a requeued job.
        site.root().run(&["scontrol", "update", &format!("job={placeholder}"), "StartTime=now"]);
        job.output().contains("second")
    });
    follower_has("second");
    site.restart_master();
    alice.sh("touch go");
    wait_until("the follower's end", || alice.run(&["test", "-e", "done"]).code == Some(0));
    assert_eq!(alice.sh("grep -v 'DUE TO JOB REQUEUE' followed"), "run\nrun\nsecond\nend\n");
}
