//! What users and admins do to a placeholder in Slurm takes effect on its job.

use topcluster_integration_tests::{Job, Jsdl, Sandbox, wait_until};

/// Slurm's own plug-in for sites' rules is a script in Lua.
const JOB_SUBMIT: &str = r#"function slurm_job_submit(job, partitions, uid)
    if job.name == "refused" then
        slurm.log_user("No project is named. Please try again.")
        return slurm.ERROR
    end
    if job.name == "rewritten" then job.comment, job.partition = "checked", "other" end
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end"#;

#[track_caller]
fn placeholder(job: &Job) -> String {
    job.running()["placeholder"].as_str().unwrap().into()
}

#[test]
fn a_comment_is_the_users_or_the_sites_and_a_plugins_refusal_is_final() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    site.root().write("/etc/slurm/job_submit.lua", JOB_SUBMIT);
    site.add_to_slurm("JobSubmitPlugins=lua\nPartitionName=other Nodes=host1 DefMemPerCPU=256");
    let wait = "squeue --noheader --format=%k --jobs $SLURM_JOB_ID; sleep 600";
    let jobs = ["--comment=mine", "-J rewritten"]
        .map(|option| alice.submit_script(&format!("#SBATCH {option}\n{wait}"), &[]));
    for (job, comment) in jobs.iter().zip(["mine\n", "checked\n"]) {
        job.await_output(comment);
    }
    site.restart_master();
    // Had a poll missed a placeholder, its end would pass for the site's fault.
    for job in &jobs {
        alice.sh(&format!("sleep 2; scancel {}", placeholder(job)));
        let status = job.ended();
        assert_eq!((&status["state"], &status["attempts"]), (&"cancelled".into(), &1.into()));
    }
    let refused = alice.submit_script("#SBATCH -J refused", &[]).ended();
    assert!(refused["detail"].as_str().unwrap().contains("Please try again"), "{refused}");
}

#[test]
#[ignore = "long"]
fn a_requeued_job_runs_again_and_a_changed_time_limit_is_the_one_that_counts() {
    let site = Sandbox::up(&[]);
    let (alice, root) = (site.alice(), site.root());
    alice.write("job.json", r#"{"executable": "sleep", "arguments": ["25"], "wall_time_s": 24}"#);
    let extended = alice.job(&alice.json(&["submit", "job.json"])["id"]);
    root.sh(&format!("scontrol update JobId={} TimeLimit=30", placeholder(&extended)));

    let other = alice.submit(&Jsdl::sh("mkdir ~/once && sleep 600; true"));
    wait_until("its first run", || alice.run(&["test", "-d", "once"]).code == Some(0));
    alice.sh(&format!("scontrol requeue {}", placeholder(&other)));
    assert_eq!(other.completed()["attempts"], 2);
    extended.completed();
    site.assert_nothing_is_left();
}

/// Slurm keeps a requeued job pending for two minutes.
#[test]
#[ignore = "long"]
fn a_script_that_requeues_itself_keeps_its_id_and_counts_its_restarts() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let script = "echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT-none} >>runs
        [ -v SLURM_RESTART_COUNT ] || scontrol requeue $SLURM_JOB_ID";
    let job = alice.submit_script(script, &[]);
    let waiting = job.reach("its next attempt", |status| status["attempts"] == 2);
    let id = waiting["placeholder"].as_str().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(100));
    assert_eq!(job.completed()["attempts"], 2);
    assert_eq!(alice.sh("cat runs"), format!("{id} none\n{id} 1\n"));
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_powered_down_host_is_woken_and_one_that_slurm_closed_is_shown() {
    let site = Sandbox::up(&["--hosts", "2"]);
    let (alice, root) = (site.alice(), site.root());
    let host = |index: usize| alice.json(&["nodes"])[index].clone();
    root.write("/home/resume", "#!/bin/sh\ntouch /dev/shm/woken");
    root.sh("chmod 755 /home/resume");
    site.add_to_slurm(
        "SuspendTime=3600\nSuspendTimeout=1\nResumeTimeout=600\nSuspendProgram=/bin/true\n\
        ResumeProgram=/home/resume",
    );
    site.kill("host1-agent");
    site.kill("host1-slurmd");
    root.sh("scontrol update NodeName=host1 State=POWER_DOWN
        scontrol update NodeName=host2 State=DRAIN Reason='Duplicate jobid'");
    wait_until("Slurm to power it down", || root.sh("sinfo -h -n host1 -o %t").contains('~'));
    let relist = || {
        site.kill("master");
        site.revive("master");
        wait_until("the master", || root.topcluster(&["nodes"]).code == Some(0));
    };
    relist();
    wait_until("the host to be listed", || host(0)["state"] == "asleep");
    alice.submit(&Jsdl::sh("true").host("host2")).completed();
    alice.submit(&Jsdl::sh("true").host("host1"));
    wait_until("Slurm to wake it", || root.run(&["test", "-e", "/dev/shm/woken"]).code == Some(0));

    root.sh("scontrol update NodeName=host2 State=DRAIN Reason='new fan'");
    wait_until("the host to be drained", || host(1)["state"] == "drained");
    assert_eq!(host(1)["reason"], "the scheduler has it as DRAIN: new fan");
    assert!(root.topcluster(&["doctor"]).stdout.contains("no job on host2 (DRAIN: new fan)"));
}

#[test]
fn neither_jobs_that_cannot_start_nor_an_array_keep_another_user_waiting() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "jobs.max_pending_holds=20"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    alice.submit_script("#SBATCH --begin=now+7days", &[]);
    alice.sh("for n in $(seq 24); do topcluster submit job.sh; done");
    wait_until("the cap", || alice.sh("squeue --noheader").lines().count() == 20);
    bob.submit(&Jsdl::sh("true")).completed();

    let array = alice.submit_script("#SBATCH -t 1 -o /dev/null\nsleep 1", &["--array", "1-1000"]);
    let done = || array.status()["sweep"]["completed"].as_u64().unwrap();
    wait_until("members to end", || done() >= 4);
    let id = bob.sh("sbatch --parsable --wrap 'touch ran'");
    root.sh(&format!("scontrol update JobId={} Priority=4294967293", id.trim()));
    let before = done();
    wait_until("bob's job", || bob.run(&["test", "-e", "ran"]).code == Some(0));
    // A placeholder that ran its course would have seen over a hundred members end.
    assert!(done() - before < 60);
}

#[test]
fn a_sites_task_prolog_and_its_rule_against_requeues_hold_for_scripts() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    root.write("/home/prolog", "#!/bin/sh\necho export THREADS=site+$THREADS; echo unset GONE");
    root.sh("chmod 755 /home/prolog");
    site.add_to_slurm("TaskProlog=/home/prolog\nJobRequeue=0");
    root.sh("scontrol reconfigure");
    site.restart_master();
    let script = "echo $THREADS $OTHER $GONE; scontrol show job $SLURM_JOB_ID | grep -o Requeue=.";
    for (option, requeue) in [("-n1", 0), ("--requeue", 1)] {
        alice.write("job.sh", format!("#!/bin/sh\n#SBATCH {option} -o out\n{script}"));
        for submit in ["sbatch", "topcluster submit"] {
            let output = alice.sh(&format!(
                "THREADS=own OTHER=own GONE=1 {submit} --wait job.sh >/dev/null; cat out"
            ));
            assert_eq!(output, format!("site+own own\nRequeue={requeue}\n"), "{submit}");
        }
    }
}

#[test]
#[ignore = "long"]
fn a_job_that_its_node_times_is_warned_and_is_not_charged_for_a_suspension() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    let script =
        "#SBATCH -t 1 --signal=B:USR1@55\ntrap 'echo saved >state; exit 0' USR1; sleep 600 & wait";
    let staged = alice.submit_script(script, &["--keep", "state"]);
    let work = r#"{"executable": "sh", "wall_time_s": 20,
        "arguments": ["-c", "touch ~/ready; until [ -e ~/go ]; do sleep 0.1; done; sleep 2"]}"#;
    alice.write("job.json", work);
    let suspended = alice.job(&alice.json(&["submit", "job.json"])["id"]);
    wait_until("its start", || alice.run(&["test", "-e", "ready"]).code == Some(0));
    let id = placeholder(&suspended);
    root.sh(&format!(
        "scontrol suspend {id}; sleep 30; touch /home/alice/go; scontrol resume {id}"
    ));
    suspended.completed();
    staged.completed();
    assert_eq!(alice.sh("cat state"), "saved\n");
}

#[test]
#[ignore = "long"]
fn a_preempted_script_of_several_hosts_has_its_grace_time() {
    let site = Sandbox::up(&[]);
    let (alice, root) = (site.alice(), site.root());
    site.add_to_slurm(
        "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n\
        PartitionName=urgent Nodes=host1 PriorityTier=2",
    );
    root.sh("scontrol update PartitionName=batch GraceTime=300");
    let script = "#SBATCH -N2 --exclusive
        until scontrol show job $SLURM_JOB_ID | grep -q 'PreemptTime=2'; do sleep 0.2; done
        sleep 5; echo saved >state";
    let job = alice.submit_script(script, &[]);
    job.running();
    site.user("bob").sh("srun --partition=urgent true");
    assert_eq!(alice.sh("cat state"), "saved\n");
}
