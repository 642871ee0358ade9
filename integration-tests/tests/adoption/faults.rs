use topcluster_integration_tests::{Sandbox, wait_until};

use super::support::{Batch, assert_no_host_is_drained, in_vm};

#[test]
#[ignore = "long"]
fn a_fault_of_ours_fails_only_our_jobs_and_says_why() {
    let site = Sandbox::up(&["--realistic", "--hosts", "1"]);
    let alice = site.alice();

    let job =
        Batch::submit(&alice, &format!("{} --mem=512", in_vm()), "head -c 600M /dev/zero | tail");
    assert_eq!(job.end(), "FAILED 137:0");
    let output = job.output();
    let advice = output.split_whitespace().find(|word| word.starts_with("--mem=")).expect(&output);
    let fits = Batch::submit(
        &alice,
        &format!("{} {advice}", in_vm()),
        "head -c 450M /dev/zero >/dev/shm/all",
    );
    assert_eq!(fits.result(), "");
    let small = Batch::submit(&alice, &format!("{} --mem=100", in_vm()), "true");
    assert_eq!(small.end(), "FAILED 2:0");
    assert!(small.output().contains("a VM needs at least 256"), "{}", small.output());

    // A running job outlasts both daemons, and its steps need neither.
    let script = "echo up; until [ -e go ]; do sleep 0.2; done; srun echo step; until [ -e end ]; do sleep 0.2; done";
    let running = Batch::submit(&alice, &in_vm(), script);
    running.await_output("up");
    ["master", "host1-agent"].iter().for_each(|daemon| site.kill(daemon));
    alice.sh("touch go");
    running.await_output("step");
    assert_eq!(Batch::submit(&alice, "", "srun echo plain").result(), "plain\n");

    let impatient = format!("{} --export=ALL,TOPCLUSTER_WAIT=2s --open-mode=append", in_vm());
    let once = Batch::submit(&alice, &format!("{impatient} --no-requeue"), "echo ran");
    assert_eq!(once.end(), "FAILED 75:0");
    assert!(once.output().contains("agent does not answer"), "{}", once.output());
    site.revive("host1-agent");
    let again = Batch::submit(&alice, &impatient, "echo ran");
    let restarts = format!("squeue --noheader --jobs {} --Format=RestartCnt,State", again.id);
    wait_until("the requeue", || alice.sh(&restarts).split_whitespace().eq(["1", "PENDING"]));
    assert!(again.output().contains("master does not answer"), "{}", again.output());
    site.revive("master");
    site.await_master();
    alice.sh(&format!("touch end; scontrol update JobId={} StartTime=now", again.id));
    assert!(again.result().ends_with("ran\n"));
    assert_eq!(running.result(), "up\nstep\n");
    assert_eq!(running.status()["state"], "completed");

    let lost = Batch::submit(&alice, &format!("{} --no-requeue", in_vm()), "echo up; sleep 600");
    lost.await_output("up");
    site.root().sh("virsh destroy $(virsh list --name --state-running)");
    assert_eq!(lost.end(), "FAILED 75:0");
    assert!(lost.output().contains("its VM on host1 was lost"), "{}", lost.output());

    site.root().write("/run/app.addl", r#"<top name="broken" version="1"><action name="deploy"><run>echo no luck; false</run></action></top>"#);
    site.root().topcluster(&["apps", "add", "/run/app.addl"]).assert_code(0);
    let broken = Batch::submit(&alice, "--app=broken", "true");
    assert_eq!(broken.end(), "FAILED 1:0");
    assert!(broken.output().contains("no luck"), "{}", broken.output());

    site.root().sh("rm /usr/libexec/topcluster/topcluster-node");
    assert!(Batch::submit(&alice, &in_vm(), "true").end().starts_with("FAILED"));
    site.assert_nothing_is_left();
    assert_no_host_is_drained(&site);
}
