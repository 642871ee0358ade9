//! What keeps jobs from starting, and how they are submitted once, listed and forgotten.

use serde_json::{Value, json};
use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

fn ids(jobs: &Value) -> Vec<String> {
    jobs.as_array().unwrap().iter().map(|job| job["id"].to_string()).collect()
}

#[test]
fn a_chain_runs_in_order_across_a_restart_and_a_failure_ends_what_needed_success() {
    let site = Sandbox::up(&[]);
    let alice = site.alice();
    let step = |name: &str, code: u8| Jsdl::sh(&format!("echo {name} >>~/order; exit {code}"));
    let first = alice.submit_with(&step("first", 0).swept(2), &["--hold"]);
    let failing = alice.submit_with(&step("failing", 4), &["--after-ok", &first.id]);
    let needy = alice.submit_with(&step("needy", 0), &["--after-ok", &failing.id]);
    let needier = alice.submit_with(&step("needier", 0).swept(2), &["--after-ok", &needy.id]);
    let both = format!("{},{}", failing.id, needier.id);
    let tidy = alice.submit_with(&step("tidy", 0), &["--after-any", &both]);
    site.restart_master();
    assert_eq!(first.status()["detail"], "held until it is released");
    assert_eq!(failing.status()["detail"], format!("waiting for job {}", first.id));
    assert_eq!(alice.sh("squeue --noheader"), "");

    alice.json(&["release", &first.id]);
    alice.topcluster(&["wait", &tidy.id, &failing.id]).assert_code(4);
    assert_eq!(alice.sh("cat order"), "first\nfirst\nfailing\ntidy\n");
    let reason = format!("job {}, which it depends on, did not complete", needy.id);
    assert_eq!(needier.status()["detail"], reason);
    assert_eq!(
        ids(&alice.json(&["jobs", "--state", "failed"])),
        [failing.id, needy.id, needier.id]
    );

    alice.submit_with(&step("late", 0), &["--after-ok", &tidy.id]).completed();
    site.user("bob").try_submit_with(&step("other", 0), &["--after-any", &tidy.id]).refusal();
}

#[test]
fn a_held_job_leaves_the_schedulers_queue_until_it_is_released() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let blocker = alice.submit(&Jsdl::sh("sleep 600").cores(2));
    blocker.running();
    alice.topcluster(&["hold", &blocker.id]).assert_code(1);
    let job = alice.submit(&Jsdl::sh("true"));
    job.reach("its placeholder", |status| status["placeholder"].is_string());
    alice.json(&["hold", &job.id]);
    blocker.cancel();
    site.assert_nothing_is_left();
    assert_eq!(ids(&alice.json(&["jobs", "--state", "queued"])), [&*job.id]);
    alice.json(&["release", &job.id]);
    assert_eq!(job.completed()["attempts"], 1);
}

#[test]
fn a_drained_host_and_a_paused_site_start_nothing() {
    let site = Sandbox::up(&[]);
    let (alice, root) = (site.alice(), site.root());
    root.json(&["nodes", "drain", "host1", "--reason", "new fan"]);
    let host = &alice.json(&["nodes"])[0];
    assert_eq!((&host["state"], &host["reason"]), (&json!("drained"), &json!("new fan")));
    let there = alice.submit(&Jsdl::sh("true").host("host1"));
    assert_eq!(alice.submit(&Jsdl::sh("uname -n")).result(), "host2\n");
    assert_eq!(there.status()["state"], "queued");

    root.json(&["nodes", "pause"]);
    root.json(&["nodes", "resume", "host1"]);
    assert_eq!(there.status()["detail"], "an admin has paused all starts");
    root.json(&["nodes", "unpause"]);
    there.completed();
}

#[test]
fn a_key_returns_the_first_job_until_that_is_forgotten_and_a_user_has_a_limit() {
    let site = Sandbox::up(&["--set", "jobs.keep=1s", "--set", "jobs.max_per_user=1"]);
    let (alice, job) = (site.alice(), Jsdl::sh("echo kept"));
    let keyed = ["--hold", "--idempotency-key", "run 1/&"];
    let first = alice.submit_with(&job, &keyed);
    assert_eq!(alice.submit_with(&job, &keyed).id, first.id);
    assert!(alice.try_submit_with(&Jsdl::sh("false"), &keyed).stderr.contains("another document"));
    assert!(alice.try_submit(&job).stderr.contains("the site's limit"));
    assert_ne!(site.user("bob").submit_with(&job, &keyed).id, first.id);

    alice.json(&["release", &first.id]);
    wait_until("the job to be forgotten", || alice.json(&["jobs"]) == json!([]));
    wait_until("its logs to go", || !site.dir().join("state/master/logs").join(&first.id).exists());
    assert_ne!(alice.submit_with(&job, &keyed).id, first.id);
}
