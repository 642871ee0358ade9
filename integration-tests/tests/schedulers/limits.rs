//! A job that is exactly at one of its limits runs, and a limit stops only the jobs that it is for.

use topcluster_integration_tests::{Sandbox, other_os, wait_until};

#[test]
#[ignore = "long"]
fn a_job_at_the_limits_of_its_qos_or_association_runs_on_the_cores_that_it_asked_for() {
    let site = Sandbox::up(&["--realistic"]);
    let (alice, root) = (site.alice(), site.root());
    root.sh("sacctmgr -i add qos short MaxWall=10 MaxTRESPerJob=mem=600
        sacctmgr -i add qos strict MaxWall=10 MaxTRESPerJob=mem=600 Flags=DenyOnLimit
        sacctmgr -i add qos shared MaxTRESPerUser=mem=600
        sacctmgr -i modify user alice set QOS+=short,strict,shared
        sacctmgr -i modify user bob set MaxWall=10 MaxTRESPerJob=mem=600");
    let script = |qos: &str| {
        format!("#SBATCH -t 10 --mem=600 {qos}\necho $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE")
    };
    wait_until("Slurm to hear of the QOS", || {
        alice.run(&["sbatch", "--test-only", "-t1", "-qshared", "--wrap=true"]).code == Some(0)
    });
    let in_vm = ["--os", other_os()];
    for qos in ["-q short", "-q strict", "-q shared"] {
        let job = alice.submit_script(&script(qos), &in_vm);
        assert_eq!(job.result(), "1 600\n");
        assert!(job.explanation().contains("no extra memory"));
    }
    assert_eq!(site.user("bob").submit_script(&script(""), &in_vm).result(), "1 600\n");

    root.sh("scontrol update PartitionName=batch MaxMemPerCPU=600");
    site.restart_master();
    assert_eq!(alice.submit_script(&script(""), &in_vm).result(), "1 600\n");
}

#[test]
#[ignore = "long"]
fn a_script_in_a_vm_is_ended_by_slurm_at_its_own_time_unless_that_is_extended() {
    let site = Sandbox::up(&["--realistic"]);
    let (alice, root) = (site.alice(), site.root());
    let jobs = [150, 100].map(|seconds| {
        alice.submit_script(&format!("#SBATCH -t 1\nsleep {seconds}"), &["--os", other_os()])
    });
    let ids = jobs.each_ref().map(|job| job.running()["placeholder"].as_str().unwrap().to_owned());
    root.sh(&format!("scontrol update JobId={} TimeLimit=30", ids[1]));
    assert_eq!(jobs[0].ended()["exit_code"], 124);
    jobs[1].completed();
    wait_until("the accounts", || {
        root.sh(&format!("sacct -nXP -o State -j {}", ids.join(","))) == "TIMEOUT\nCOMPLETED\n"
    });
}

#[test]
#[ignore = "long"]
fn an_account_at_its_limit_of_submitted_jobs_leaves_the_owners_other_account_alone() {
    let site = Sandbox::up(&["--realistic", "--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    let accounts = root.sh("sacctmgr -nP show association user=alice format=account");
    let [full, free] = accounts.lines().collect::<Vec<_>>()[..] else { panic!("{accounts}") };
    root.sh(&format!("sacctmgr -i modify user alice where account={full} set MaxSubmitJobs=1"));
    alice.sh(&format!("sbatch --hold -A {full} --wrap true"));
    wait_until("the limit", || {
        alice.run(&["sbatch", "--test-only", "-A", full, "--wrap=true"]).code != Some(0)
    });
    let waiting = alice.submit_script("true", &["--account", full]);
    waiting.reach("the limit", |status| status["detail"].as_str().unwrap().contains("MaxSubmit"));
    alice.submit_script("true", &["--account", free]).completed();
    alice.sh("scancel --state=PENDING --user alice");
    waiting.completed();
}
