use topcluster_integration_tests::{Job, Jsdl, wait_until};

use super::support::{NOT_RERUNNABLE, gated, running_again, site_with};

/// Submits the first job, and then says that the controller did not answer.
const FORGETFUL_SBATCH: &str = r#"#!/bin/sh
mkdir /dev/shm/answer-lost 2>/dev/null || exec /usr/local/bin/real-sbatch "$@"
/usr/local/bin/real-sbatch "$@" >/dev/null
echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2
exit 1"#;

/// Fails once on a marked host, by when a keeper on another host has arrived.
const FAILING_PROLOG: &str = "#!/bin/sh
rm /home/$SLURMD_NODENAME.fails || exit 0
sleep 3
exit 1";

#[track_caller]
fn placeholder(job: &Job) -> String {
    job.await_output("started");
    job.status()["placeholder"].as_str().unwrap().into()
}

#[test]
#[ignore = "long"]
fn a_preempted_job_is_requeued_and_one_that_is_cancelled_or_timed_out_is_not() {
    let site = site_with("2", &["jobs.max_requeues=1"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    root.sh("cat >>/etc/slurm/slurm.conf <<END
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=host1 PriorityTier=2
END");
    site.kill("slurmctld");
    site.revive("slurmctld");
    let late = alice.submit(&gated("late").host("host2"));
    root.sh(&format!("scontrol update JobId={} EndTime=now+1", placeholder(&late)));

    let preempt = || bob.sh("srun --partition=urgent --exclusive true");
    let job = alice.submit(&gated("job").host("host1"));
    let unique = alice.submit(&gated("unique").host("host1").description(NOT_RERUNNABLE));
    let first = placeholder(&job);
    placeholder(&unique);
    let explanation = root.topcluster(&["explain", "--scheduler-id", &first]).text();
    assert!(explanation.starts_with(&format!("Job {} is running", job.id)), "{explanation}");
    bob.topcluster(&["explain", "--scheduler-id", &first]).refusal();
    preempt();
    assert_eq!(unique.ended()["detail"], "the scheduler pre-empted it");
    running_again(&job, 2);
    let second = placeholder(&job);
    preempt();
    assert_eq!(job.ended()["state"], "failed");
    assert_eq!(alice.sh("cat job.runs unique.runs"), "run\nrun\nrun\n");
    assert_eq!(alice.json(&["explain", "--scheduler-id", &second])["id"].to_string(), job.id);

    let cancelled = alice.submit(&gated("cancelled").host("host1"));
    alice.sh(&format!("scancel {}", placeholder(&cancelled)));
    assert_eq!(cancelled.ended()["state"], "cancelled");
    assert_eq!(alice.submit(&Jsdl::sh("kill -9 $$")).ended()["attempts"], 1);
    assert_eq!(late.ended()["detail"], "the scheduler ended it at its time limit");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_job_whose_prolog_fails_on_any_of_its_hosts_is_requeued() {
    let site = site_with("3", &[]);
    let (alice, root) = (site.alice(), site.root());
    root.write("/home/prolog", FAILING_PROLOG);
    root.sh("chmod 755 /home/prolog; echo Prolog=/home/prolog >>/etc/slurm/slurm.conf");
    root.sh("scontrol reconfigure");
    for (nodes, host) in [(1, "host1"), (3, "host1"), (3, "host3")] {
        root.sh(&format!("touch /home/{host}.fails"));
        let job = Jsdl::sh("true").description(NOT_RERUNNABLE);
        let job = alice.submit(&if nodes == 1 { job.host(host) } else { job.nodes(nodes) });
        job.reach("its next attempt", |status| status["attempts"] == 2);
        wait_until("Slurm to drain the host", || root.sh("sinfo --list-reasons").contains(host));
        root.sh(&format!("scontrol update NodeName={host} State=RESUME"));
        assert_eq!(job.completed()["attempts"], 2);
    }
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_node_record_that_slurm_brings_back_is_removed_with_its_pooled_vm() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    let job = alice.submit(&gated("job").in_registered_vm());
    job.await_output("started");
    wait_until("Slurm to save the node", || {
        let copy = "cp /var/lib/slurm/node_state /home && grep -q sandbox-vm1 /home/node_state";
        root.run(&["sh", "-c", copy]).code == Some(0)
    });
    alice.sh("touch job.go");
    job.completed();
    site.assert_nothing_is_left();
    assert_eq!(root.json(&["cache"])[0]["name"], "sandbox-vm1");

    site.kill("slurmctld");
    root.sh("cp /home/node_state /var/lib/slurm");
    site.revive("slurmctld");
    site.restart_master();
    wait_until("the VM and its record to go", || {
        root.sh("sinfo --noheader --Node --partition virtual; virsh list --all --name")
            .trim()
            .is_empty()
    });
}

#[test]
fn a_submission_whose_answer_is_lost_is_found_and_not_made_again() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    root.write("/usr/local/bin/forgetful", FORGETFUL_SBATCH);
    root.sh("cd /usr/local/bin; cp /usr/bin/sbatch real-sbatch; chmod 755 forgetful; mount --bind forgetful /usr/bin/sbatch");
    assert_eq!(alice.submit(&Jsdl::sh("echo run >>~/runs")).completed()["attempts"], 1);
    site.assert_nothing_is_left();
    assert_eq!(alice.sh("test -d /dev/shm/answer-lost; cat runs"), "run\n");
    wait_until("Slurm's record", || !site.log("slurm-jobs").is_empty());
    assert_eq!(site.log("slurm-jobs").lines().count(), 1);
}

#[test]
#[ignore = "long"]
fn when_slurm_repeats_its_starts_the_queue_goes_on_and_what_must_run_once_does() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    root.sh("scontrol update PartitionName=batch State=DOWN");
    let ended = alice.submit(&Jsdl::sh("echo run >>~/ended.runs"));
    let unique = alice.submit(&gated("unique").description(NOT_RERUNNABLE));
    wait_until("Slurm to save both as pending", || {
        let copy = "cp /var/lib/slurm/job_state /home && grep -aq hold:2.1 /home/job_state";
        root.run(&["sh", "-c", copy]).code == Some(0)
    });
    root.sh("scontrol update PartitionName=batch State=UP");
    ended.completed();
    unique.await_output("started");

    site.kill("slurmctld");
    root.sh("cp /home/job_state /var/lib/slurm");
    site.revive("slurmctld");
    assert_eq!(unique.ended()["state"], "failed");
    alice.submit(&Jsdl::sh("true").cores(2)).completed();
    site.assert_nothing_is_left();
    assert_eq!(alice.sh("cat ended.runs unique.runs"), "run\nrun\n");
}
