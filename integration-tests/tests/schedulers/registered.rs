//! A script in a registered VM knows its inner job's id, and what it does to that is done to its job.

use topcluster_integration_tests::{Job, Sandbox, host_os};

fn submit<'a>(site: &'a Sandbox, script: &str) -> Job<'a> {
    site.alice().submit_script(script, &["--node-kind", "virtual", "--os", host_os()])
}

#[test]
fn a_script_that_cancels_itself_is_cancelled_and_not_run_again() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let status = submit(&site, "echo run >>runs; scancel $SLURM_JOB_ID; sleep 600").ended();
    assert_eq!(status["state"], "cancelled", "{status:#}");
    assert_eq!(site.alice().sh("cat runs"), "run\n");
    site.assert_nothing_is_left();
}

/// Slurm keeps a requeued job pending for two minutes.
#[test]
#[ignore = "long"]
fn a_script_that_requeues_itself_runs_again_and_counts_its_restarts() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let script = "echo ${SLURM_RESTART_COUNT-none} >>runs
        [ -v SLURM_RESTART_COUNT ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }";
    assert_eq!(submit(&site, script).completed()["attempts"], 2);
    assert_eq!(site.alice().sh("cat runs"), "none\n1\n");
    site.assert_nothing_is_left();
}
