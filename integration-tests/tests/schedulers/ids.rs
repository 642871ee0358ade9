//! No id of ours is taken for one of Slurm's, or the reverse.

use topcluster_integration_tests::{Job, Sandbox, wait_until};

#[test]
fn scancel_of_an_arrays_id_ends_that_array_and_no_other_job() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let bystander = alice.sh("sbatch --parsable --hold --wrap true");
    let script = "#SBATCH -a 1-50%1\ntest -e slurm-${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID.out
        echo $? >>found; [ $SLURM_ARRAY_TASK_ID = 1 ] || { scancel $SLURM_ARRAY_JOB_ID; sleep 600; }";
    let array = alice.submit_script(script, &[]);
    assert_eq!(array.id, bystander.trim());
    assert_eq!(array.ended()["state"], "cancelled");
    assert_eq!(alice.sh("cat found"), "0\n0\n");

    let script = "#SBATCH -a 1-2\nprintenv | grep ^SLURM_ARRAY_JOB >>ids";
    let other = alice.submit_script(script, &[]);
    other.completed();
    alice.sh(&format!("test -e slurm-{}_2.out; test $(sort -u ids | wc -l) = 1", other.id));
    alice.submit_script("#SBATCH -a 1-2\necho $SLURM_ARRAY_JOB_ID", &[]).completed();
    wait_until("only the bystander", || alice.sh("squeue --noheader --format=%i") == bystander);
}

#[test]
#[ignore = "long"]
fn a_dependency_waits_for_the_job_that_it_means_or_is_refused() {
    let site = Sandbox::up(&[]);
    let alice = site.alice();
    let after = |order: &str, name: &str| {
        alice.submit_script(&format!("#SBATCH -d {order}\necho {name} >>order"), &[])
    };
    let waits = |job: &Job, words: &str| {
        job.reach(words, |status| status["detail"].as_str().unwrap().contains(words));
    };
    assert_eq!(alice.sh("sbatch --parsable --hold --wrap 'echo slurm >>order'"), "1\n");
    let script = "#SBATCH -H -a 4,7\n[ $SLURM_ARRAY_TASK_ID = 4 ]";
    assert_eq!(alice.submit_script(script, &[]).id, "1");
    for (order, cause) in [("afterany:1", "could mean"), ("afterok:999", "names no job")] {
        alice.write("job.sh", format!("#!/bin/sh\n#SBATCH -d {order}"));
        assert!(alice.topcluster(&["submit", "job.sh"]).refusal().contains(cause));
    }
    let theirs = after("afterok:scheduler=1", "theirs");
    let met = ["afterok:topcluster=1_4", "afternotok:topcluster=1", "after:topcluster=1"];
    let met = met.map(|order| after(order, "ours"));
    let either = after("afterok:topcluster=1_7?afterok:topcluster=1_4", "ours");
    let never = after("afternotok:topcluster=1_4", "never");
    let paired = after("aftercorr:topcluster=1 -a 4,7", "index $SLURM_ARRAY_TASK_ID");
    met.iter().chain([&either, &never]).for_each(|job| waits(job, "waiting for job"));
    waits(&theirs, "Dependency");

    alice.json(&["release", "1"]);
    met.iter().chain([&either]).for_each(|job| drop(job.completed()));
    assert_eq!(never.ended()["detail"], "job 2, which it depends on, did not fail");
    assert_eq!(paired.ended()["detail"], "1 of 2 members completed, 1 failed");
    assert_eq!(alice.sh("sort order | xargs; rm order"), "index 4 ours ours ours ours\n");
    alice.sh("scontrol release 1");
    theirs.completed();
    assert_eq!(alice.sh("cat order"), "slurm\ntheirs\n");

    let id = alice.sh("sbatch --parsable --hold --job-name=job.sh --wrap true");
    let single = after("singleton", "single");
    waits(&single, "Dependency");
    alice.sh(&format!("scancel {id}"));
    single.completed();
}
