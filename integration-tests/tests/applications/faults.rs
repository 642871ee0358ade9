//! An installation is complete or absent.

use std::fs;

use topcluster_integration_tests::{Sandbox, wait_until};

use super::{deploy, deploy_log, installs, kept_builds, offer, submit_on};

#[test]
fn a_failed_step_is_named_with_the_end_of_its_log_and_leaves_nothing() {
    let site = Sandbox::up(&["--hosts", "1"]);
    offer(&site, "broken", &deploy("touch ${prefix}/half; seq 1000 1100; exit 7"));
    let job = submit_on(&site, "host1", "broken", "echo ran");
    assert_eq!(job.ended()["state"], "failed");
    let message = site.alice().topcluster(&["status", &job.id]).text();
    for part in ["broken.addl:2", "deploy of broken/1", "seq 1000 1100", "status: 7", "1099"] {
        assert!(message.contains(part), "{part}: {message}");
    }
    assert!(!message.contains("1050"), "{message}");
    assert_eq!(job.output(), "");
    assert_eq!(site.root().on("host1").sh("find /opt/topcluster -name half"), "");
    assert!(kept_builds(&site).is_empty());
}

#[test]
fn an_installation_that_is_killed_in_any_action_is_redone_from_nothing() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let host = site.root().on("host1");
    // The step's parent is the install worker.
    let hang_once = |at| format!("[ -e /tmp/{at} ] || {{ echo $PPID > /tmp/{at}; sleep 600; }}");
    let verify = format!("<action name='verify'><run>{}</run></action>", hang_once("verify"));
    let steps = format!("echo once >> ${{prefix}}/marks; {}", hang_once("deploy"));
    offer(&site, "slow", &(deploy(&steps) + &verify));
    let submit = || submit_on(&site, "host1", "slow", "cat /opt/topcluster/slow/*/marks");

    for action in ["deploy", "verify"] {
        let job = submit();
        wait_until(action, || host.run(&["test", "-s", &format!("/tmp/{action}")]).code == Some(0));
        wait_until("its log", || deploy_log(&site, &job).contains(&format!("/tmp/{action}")));
        host.sh(&format!("kill -9 $(cat /tmp/{action})"));
        assert_eq!(job.ended()["state"], "failed");
        let message = site.alice().topcluster(&["status", &job.id]).text();
        assert!(
            message.contains("SIGKILL") && message.contains(&format!("/tmp/{action}")),
            "{message}"
        );
    }
    let job = submit();
    assert_eq!(installs(&job), ["slow/1 built"]);
    assert_eq!(job.output(), "once\n");
}

#[test]
fn a_damaged_kept_build_is_replaced() {
    let site = Sandbox::up(&["--hosts", "3"]);
    offer(&site, "tool", &deploy("seq 10000 > ${prefix}/data"));
    let run_on = |host| submit_on(&site, host, "tool", "tail -1 /opt/topcluster/tool/*/data");
    run_on("host1").completed();
    let [build] = &kept_builds(&site)[..] else { panic!("not one build is kept") };
    let mut bytes = fs::read(build).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(build, bytes).unwrap();

    let second = run_on("host2");
    assert_eq!(installs(&second), ["tool/1 built"]);
    assert!(deploy_log(&site, &second).contains("building afresh"));
    let third = run_on("host3");
    assert_eq!(installs(&third), ["tool/1 unpacked"]);
    assert_eq!(third.output(), "10000\n");
    assert!(!deploy_log(&site, &third).contains("building afresh"));
}
