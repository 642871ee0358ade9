//! A placeholder that is submitted long after its job waits for what the job was to wait for.

use topcluster_integration_tests::{Job, Sandbox, wait_until};

fn await_detail(job: &Job, words: &str) -> String {
    let status = job.reach(words, |status| status["detail"].as_str().unwrap().contains(words));
    status["placeholder"].as_str().unwrap_or_default().into()
}

#[test]
#[ignore = "long"]
fn a_begin_time_counts_from_the_submission_and_a_singleton_sees_jobs_in_the_master() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let job = alice.submit_script("#SBATCH --begin=now+1hour -J later", &[]);
    let begins = || {
        let id = await_detail(&job, "BeginTime");
        alice.sh(&format!("squeue --noheader --format=%S --jobs {id}"))
    };
    let first = begins();
    alice.json(&["hold", &job.id]);
    site.assert_nothing_is_left();
    alice.sh(&format!("sleep 2; topcluster release {}", job.id));
    assert_eq!(begins(), first);

    let link = |name: &str, option: &str| {
        alice.submit_script(&format!("#SBATCH -J chain {option}\necho {name} >>order"), &[])
    };
    let chain = [link("a", "-H"), link("b", "-d singleton"), link("c", "-d singleton")];
    chain[1].cancel();
    await_detail(&chain[2], &format!("waiting for job {}", chain[0].id));
    alice.json(&["release", &chain[0].id]);
    chain[2].completed();
    assert_eq!(alice.sh("cat order"), "a\nc\n");
}

#[test]
#[ignore = "long"]
fn a_dependency_on_a_job_that_slurm_has_forgotten_is_settled_by_its_accounts() {
    let site = Sandbox::up(&["--hosts", "1", "--realistic"]);
    site.add_to_slurm("MinJobAge=5");
    let alice = site.alice();
    let id = alice.sh("sbatch --parsable --hold --wrap true").trim().to_owned();
    let jobs = ["afterok", "afternotok"]
        .map(|kind| alice.submit_script(&format!("#SBATCH -H -d {kind}:scheduler={id}"), &[]));
    alice.sh(&format!("scontrol release {id}"));
    wait_until("Slurm to forget it", || alice.sh("squeue --noheader --states=all").is_empty());
    jobs.iter().for_each(|job| drop(alice.json(&["release", &job.id])));
    jobs[0].completed();
    assert!(jobs[1].ended()["detail"].as_str().unwrap().contains("can no longer be met"));
}
