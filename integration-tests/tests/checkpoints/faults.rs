//! Storage that is full, and checkpoints and images that are not as they were.

use topcluster_integration_tests::{Job, Sandbox, other_os, wait_until};

use super::support::{
    Door, assert_no_checkpoint_is_left, await_line, chain, hosts_after, uninterrupted,
};

#[track_caller]
fn reason_to_wait(job: &Job) -> String {
    job.reach("a wait for `resume`", |status| status["state"] == "checkpointed")["detail"]
        .to_string()
}

#[test]
#[ignore = "long"]
fn a_full_disk_leaves_no_half_state_and_a_changed_or_outrun_checkpoint_is_not_resumed() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "checkpoints.directory=/home/saves/%u"]);
    let (alice, root) = (site.alice(), site.root());
    let host = root.on("host1");
    host.sh("mkdir /home/saves; mount -t tmpfs -o size=20m,mode=1777 small /home/saves");
    let files = || host.sh("find /home/saves -type f");
    let job = Door::Submit.submit(&alice, "job", "", &chain(10_000, 0.2));
    await_line(&alice, "job.log", "\n2 ");
    let refusal = alice.topcluster(&["checkpoint", &job.id]);
    assert!(refusal.code == Some(1) && refusal.stderr.contains("No space left"), "{refusal:?}");
    wait_until("the half state to go", || files().is_empty());
    await_line(&alice, "job.log", "\n30 ");

    host.sh("mount -o remount,size=1g /home/saves");
    alice.json(&["checkpoint", &job.id]);
    for (extension, offset) in [("vm", 100), ("vm", 40_000_000), ("files", 10)] {
        let file = format!("file=$(echo /home/saves/alice/*/*/0.{extension})");
        host.sh(&format!("{file}; cp $file /run/whole; printf wrong | dd of=$file bs=1 seek={offset} conv=notrunc"));
        alice.json(&["resume", &job.id]);
        let reason = reason_to_wait(&job);
        assert!(reason.contains("changed, cut short or damaged"), "{reason}");
        host.sh(&format!("{file}; cat /run/whole >$file"));
    }

    alice.sh(
        "flock job.log sh -c 'touch taken; until [ -e free ]; do sleep 0.1; done' >/dev/null 2>&1 &
        until [ -e taken ]; do sleep 0.1; done",
    );
    alice.json(&["resume", &job.id]);
    assert!(reason_to_wait(&job).contains("another process has locked alice/job.log"));
    alice.sh("touch free");

    let lines = || alice.sh("cat job.log").lines().count();
    let at_checkpoint = lines();
    alice.json(&["resume", &job.id]);
    wait_until("more lines", || lines() > at_checkpoint + 3);
    root.sh("virsh destroy $(virsh list --name)");
    assert!(reason_to_wait(&job).contains("past its checkpoint"));
    assert!(alice.topcluster(&["resume", &job.id]).stderr.contains("--rewind"));
    assert_ne!(root.topcluster(&["resume", "--rewind", &job.id]).code, Some(0));
    let before = alice.sh("cat job.log");
    assert_eq!(before, uninterrupted(&alice, lines()));

    alice.json(&["resume", "--rewind", &job.id]);
    wait_until("repeated lines", || lines() > before.lines().count() + 3);
    alice.sh("touch end");
    job.completed();
    assert!(
        alice
            .sh("sort -n job.log | uniq -d")
            .starts_with(before.lines().nth(at_checkpoint).unwrap())
    );
    wait_until("the checkpoint to go", || files().is_empty());
}

#[test]
#[ignore = "long"]
fn a_job_that_is_cancelled_after_slurm_has_emptied_its_output_gets_that_back() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let job = Door::Sbatch.submit(&alice, "job", "", "echo result; sleep 600");
    await_line(&alice, "job.out", "result");
    alice.json(&["checkpoint", &job.id]);
    // A stopped agent loads nothing, however long the test takes to cancel.
    site.root().sh("kill -STOP $(cat /run/sandbox/host1-agent.pid)");
    alice.json(&["resume", &job.id]);
    wait_until("the new start", || !alice.sh("cat job.out").contains("result"));
    alice.sh("scancel --me");
    site.root().sh("kill -CONT $(cat /run/sandbox/host1-agent.pid)");
    assert_eq!(job.ended()["state"], "cancelled");
    assert_no_checkpoint_is_left(&site);
    assert!(alice.sh("cat job.out").starts_with("result\n"));
}

#[test]
#[ignore = "long"]
fn a_checkpoint_outlasts_the_image_that_it_rests_on() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "images.copy=false"]);
    let (alice, host, os) = (site.alice(), site.root().on("host1"), other_os());
    let script = "echo up; until [ -e go ]; do sleep 0.1; done; perl -e 'print qq(down\n)'";
    let job = Door::Submit.submit(&alice, "job", &format!("--os={os}"), script);
    await_line(&alice, "job.out", "up");
    alice.json(&["checkpoint", &job.id]);
    let kept = || {
        host.sh("find /var/lib/topcluster-host/host1 -path '*/kept-images/*' -name manifest.toml")
    };
    wait_until("the image to be kept", || !kept().is_empty());
    // Images are common to all sandboxes, so this one is only hidden.
    host.sh(&format!("mount -t tmpfs nothing /var/lib/topcluster-images/{os}"));
    wait_until("the image to go", || !alice.topcluster(&["nodes"]).stdout.contains(os));
    alice.json(&["resume", &job.id]);
    hosts_after(&job, 1);
    alice.sh("touch go");
    job.completed();
    assert_eq!(alice.sh("cat job.out"), "up\ndown\n");
    wait_until("the kept image to go", || kept().is_empty());
    assert_no_checkpoint_is_left(&site);
}
