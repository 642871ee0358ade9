//! What a program finds when it goes on.

use std::time::Duration;

use topcluster_integration_tests::{Sandbox, checkout, wait_until};

use super::support::{Door, assert_no_checkpoint_is_left, await_line, hosts_after};

/// Says who has locked each file, as the host's kernel sees it.
const LOCKS: &str = r#"for file in written locked guard rewritten; do
    awk -v inode=$(stat -c %i $file) '$6 ~ ":" inode "$" { print $2, $4, $7, $8 }' /proc/locks; done"#;

#[test]
fn a_program_goes_on_on_another_host_with_its_memory_files_and_locks() {
    let site = Sandbox::up(&[]);
    let (alice, root) = (site.alice(), site.root());
    alice.write(
        "state.pl",
        std::fs::read(checkout("integration-tests/tests/checkpoints/state.pl")).unwrap(),
    );
    alice.sh("for file in kept replaced rewritten; do echo headtail >$file; done
        flock contended sh -c 'until [ -e go ]; do sleep 0.1; done' >/dev/null 2>&1 &
        busybox nc -l -p 7000 -e sleep 600 </dev/null >/dev/null 2>&1 &");
    let job = Door::Submit.submit(&alice, "job", "", "perl state.pl");
    let first = hosts_after(&job, 0).remove(0);
    await_line(&alice, "job.out", "ready");
    let locks = alice.sh(LOCKS);
    assert_eq!(
        locks,
        "FLOCK WRITE 0 EOF\nOFDLCK WRITE 10 14\nFLOCK WRITE 0 EOF\nFLOCK WRITE 0 EOF\n"
    );

    assert_ne!(site.user("bob").topcluster(&["checkpoint", &job.id]).code, Some(0));
    let saved = alice.json(&["checkpoint", &job.id]);
    assert_eq!((&saved["state"], &saved["checkpoints"]), (&"checkpointed".into(), &1.into()));
    site.assert_nothing_is_left();
    assert_eq!(alice.sh("find .topcluster/checkpoints -perm /077 -o ! -user alice"), "");
    alice.run(&["grep", "-r", "alice's-secret", ".topcluster"]).assert_code(1);
    alice.sh("echo otherone >new; mv new replaced; echo otherone >rewritten; : >guard");
    site.restart_master();
    // Otherwise a clock that was not set would pass for one that was.
    std::thread::sleep(Duration::from_secs(8));

    root.json(&["nodes", "drain", &first]);
    alice.json(&["resume", &job.id]);
    assert_ne!(hosts_after(&job, 1), [first]);
    wait_until("the locks", || alice.sh(LOCKS) == locks);
    assert!(job.explanation().contains("Checkpoint 1 has"));
    alice.sh("touch go");
    job.completed();
    let expected = "ready\nkept: tail\nreplaced: Stale file handle\nrewritten: Stale file handle\n\
        nameless: tail\nown: tail\noutside: Connection reset by peer\nlinked: Stale file handle\nwaiter: 0\n\
        secret: alice's-secret\nclock: set\n";
    assert_eq!(alice.sh("cat job.out written"), format!("{expected}headTAIL"));
    assert_no_checkpoint_is_left(&site);
}

#[test]
fn a_drain_moves_sbatchs_job_with_the_steps_that_span_its_vms() {
    let site = Sandbox::up(&["--hosts", "3"]);
    let (alice, root) = (site.alice(), site.root());
    let task = "echo up; until [ -e go ]; do sleep 0.1; done; echo down";
    let script =
        format!("srun --label sh -c '{task}'; srun -N1 -n1 -r1 printenv SLURM_STEP_ID; exit 3");
    let job = Door::Sbatch.submit(&alice, "job", "--nodes=2 --ntasks=2", &script);
    let first = hosts_after(&job, 0).remove(0);
    ["0: up", "1: up"].iter().for_each(|line| await_line(&alice, "job.out", line));
    root.json(&["nodes", "drain", "--move", &first]);
    assert!(!hosts_after(&job, 1).contains(&first));
    alice.sh("touch go");
    assert_eq!(job.ended()["exit_code"], 3);
    assert_eq!(alice.sh("sort job.out"), "0: down\n0: up\n1\n1: down\n1: up\n");
    assert_no_checkpoint_is_left(&site);
    assert!(alice.sh("scontrol show job 1").contains("ExitCode=3:0"));
}

#[test]
#[ignore = "long"]
fn steps_write_their_files_and_get_their_signals_as_under_slurm() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let script = r#"mkdir -p $LOG.d/a; cd $LOG.d
        for word in one two; do srun -n1 -K1 -o both echo $word; done
        srun -n1 -D a -o task.%t echo three
        (ulimit -Sn 40; srun -n40 -O sh -c 'ulimit -Sn' | uniq)
        cat both a/task.0
        srun -n1 sh -c 'trap "sleep 1; echo term >ended; exit" TERM; echo up; while :; do sleep 0.1; done'"#;
    let job = Door::Sbatch.submit(&alice, "job", "--open-mode=append", script);
    await_line(&alice, "job.out", "up");
    assert_eq!(alice.sh("cat job.out"), "40\none\ntwo\nthree\nup\n");
    alice.sh("scancel --me");
    assert_eq!(job.ended()["state"], "cancelled");
    assert_eq!(alice.sh("cat job.log.d/ended"), "term\n");

    let job = Door::Submit.submit(&alice, "full", "", "srun -o /dev/full echo result");
    assert_eq!(job.ended()["exit_code"], 1);
    await_line(&alice, "full.out", "cannot write the step's output");
}
