//! The ends of allocations that Slurm brings about.

use topcluster_integration_tests::{Sandbox, wait_until};

use super::support::{
    Door, assert_no_checkpoint_is_left, await_line, chain, hosts_after, uninterrupted,
};

const DOORS: [(Door, &str); 2] = [(Door::Submit, "ours"), (Door::Sbatch, "slurms")];

#[test]
#[ignore = "long"]
fn a_program_that_needs_three_wall_times_moves_and_writes_what_one_run_would() {
    const STEPS: usize = 125;
    let site = Sandbox::up(&["--realistic"]);
    let (alice, root) = (site.alice(), site.root());
    let close = |host: &str, state: &str| {
        root.sh(&format!("scontrol update NodeName={host} State={state} Reason=test"))
    };
    root.sh("scontrol update PartitionName=batch MaxTime=1");
    close("host2", "DRAIN");
    let jobs = DOORS.map(|(door, name)| door.submit(&alice, name, "--time=1", &chain(STEPS, 1.0)));
    for (checkpoints, (here, next)) in
        (0..).zip([("host1", "host2"), ("host2", "host1"), ("host1", "host2")])
    {
        jobs.iter().for_each(|job| assert_eq!(hosts_after(job, checkpoints), [here]));
        close(here, "DRAIN");
        close(next, "RESUME");
    }
    let expected = uninterrupted(&alice, STEPS);
    for (job, (_, name)) in jobs.iter().zip(DOORS) {
        let status = job.completed();
        assert!(
            status["attempts"] == 1 && status["resumable"]["used_seconds"].as_f64() > Some(120.0),
            "{status:#}"
        );
        assert_eq!(alice.sh(&format!("cat {name}.log {name}.out")), expected.repeat(2), "{name}");
    }
    assert_no_checkpoint_is_left(&site);
}

#[test]
#[ignore = "long"]
fn an_mpi_program_on_two_nodes_is_pre_empted_and_writes_what_one_run_would() {
    let site = Sandbox::up(&["--realistic", "--hosts", "3"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    site.add_to_slurm("PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=urgent Nodes=host[1-3] PriorityTier=2");
    alice.install_mpi_program("integration-tests/tests/checkpoints/collectives.c");
    alice.sh("mkdir lib; cp $(ldd collectives | grep -o '/[^ ]*' | grep -v '/libc\\.\\|/ld-') lib");
    let script = "LD_LIBRARY_PATH=~/lib srun --mpi=pmi2 ./collectives 1000000 $LOG";
    for (door, name) in DOORS {
        let job = door.submit(&alice, name, "--nodes=2 --ntasks=2", script);
        let await_rounds = || {
            let rounds = alice.run(&["cat", &format!("{name}.log")]).stdout.lines().count();
            await_line(&alice, &format!("{name}.log"), &format!("\n{} ", rounds + 10));
        };
        let mut hosts = hosts_after(&job, 0);
        // Without a grace time, there is still the time between SIGTERM and SIGKILL.
        for (checkpoints, mode) in (1..).zip(["CANCEL GraceTime=120", "REQUEUE GraceTime=0"]) {
            root.sh(&format!("scontrol update PartitionName=batch PreemptMode={mode}"));
            await_rounds();
            let taken = hosts.remove(0);
            bob.sh(&format!(
                "sbatch --partition=urgent --exclusive --nodelist={taken} --wrap 'sleep 600'"
            ));
            hosts = hosts_after(&job, checkpoints);
            assert!(!hosts.contains(&taken));
            bob.sh("scancel --me");
        }
        await_rounds();
        alice.sh("touch end");
        assert_eq!(job.completed()["attempts"], 1);
        let expected = alice.sh(&format!("rm -r end done-*; srun -N2 --mpi=pmi2 ./collectives $(wc -l <{name}.log) whole; rm -r done-*"));
        assert_eq!(alice.sh(&format!("cat {name}.log {name}.out")), expected.repeat(2), "{name}");
    }
    assert_no_checkpoint_is_left(&site);
}

#[test]
#[ignore = "long"]
fn a_job_ends_at_its_total_time_or_by_scancel_and_can_wait_in_slurms_queue() {
    let site = Sandbox::up(&["--host-spec", "cores=3"]);
    let alice = site.alice();
    let endless =
        DOORS.map(|(door, name)| door.submit(&alice, name, "--total-time=0:25", "sleep 600"));
    for job in &endless {
        hosts_after(job, 0);
        alice.json(&["checkpoint", &job.id]);
    }
    wait_until("the hold", || alice.sh("squeue --noheader --format=%r") == "JobHeldUser\n");
    endless.iter().for_each(|job| drop(alice.json(&["resume", &job.id])));
    for status in endless.iter().map(|job| job.ended()) {
        assert_eq!(status["detail"], "it ran past its total time", "{status:#}");
    }
    for (name, is_saved) in [("running", false), ("saved", true)] {
        let job = Door::Sbatch.submit(&alice, name, "", "sleep 600");
        hosts_after(&job, 0);
        is_saved.then(|| alice.json(&["checkpoint", &job.id]));
        alice.sh("scancel --me");
        assert_eq!(job.ended()["state"], "cancelled");
    }
    for command in ["srun", "salloc"] {
        assert!(alice.run(&[command, "--resumable", "true"]).stderr.contains("only a batch job"));
    }
    assert_no_checkpoint_is_left(&site);
}
