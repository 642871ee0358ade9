//! Sweeps on a site.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use topcluster_integration_tests::{Job, Jsdl, Sandbox, Shell};

fn members(user: &Shell, sweep: &Job) -> Vec<Value> {
    user.json(&["jobs", "--sweep", &sweep.id]).as_array().unwrap().clone()
}

fn distinct(values: impl IntoIterator<Item = impl ToString>) -> usize {
    values.into_iter().map(|value| value.to_string()).collect::<BTreeSet<_>>().len()
}

fn numbers(count: u64) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn members_share_holds_and_a_vm_and_each_has_its_own_directory_output_and_exit() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let job = Jsdl::sh("mkdir mine; echo $N; [ $N != 7 ]").swept(20);
    for (job, limit) in [(job.clone(), "2"), (job.in_direct_vm(), "1")] {
        let sweep = alice.submit_with(&job, &["--max-running", limit]);
        let status = sweep.ended();
        assert_eq!(status["state"], "failed");
        assert_eq!(status["detail"], "19 of 20 members completed, 1 failed");
        assert_eq!(sweep.output(), numbers(20));
        let members = members(&alice, &sweep);
        assert_eq!((&members[6]["exit_code"], &members[7]["exit_code"]), (&json!(1), &json!(0)));
        assert_eq!(alice.job(&members[12]["id"]).output(), "13\n");
        assert!(distinct(members.iter().map(|member| &member["placeholder"])) < members.len());
        assert_eq!(distinct(members.iter().map(|member| &member["nodes"][0]["name"])), 1);
    }
    assert_eq!(alice.json(&["jobs"]).as_array().unwrap().len(), 2);
    assert_eq!(alice.json(&["status", "1_7"])["exit_code"], 1);
    failed_members_are_rerun_and_what_waited_goes_on(&site);
    site.assert_nothing_is_left();
}

fn failed_members_are_rerun_and_what_waited_goes_on(site: &Sandbox) {
    let alice = site.alice();
    let script = "#SBATCH -a 0-20:10%1\nN=$SLURM_ARRAY_TASK_ID\n\
                  echo $N >>ran; [ $N != 10 ] || cat mended";
    let array = alice.submit_script(script, &[]);
    let [middle, absent] = [10, 11].map(|index| format!("{}_{index}", array.id));
    let waiter = alice.submit_with(&Jsdl::sh("echo next"), &["--after-ok", &middle]);
    assert_eq!(array.ended()["detail"], "2 of 3 members completed, 1 failed");
    assert_eq!(waiter.ended()["state"], "failed");
    let member = alice.json(&["status", &middle]);
    assert_eq!((&member["index"], &member["label"]), (&json!(10), &json!(middle)));
    let indices = format!("topcluster jobs --sweep {} | awk '{{ print $7 }}'", array.id);
    assert!(alice.sh(&indices).ends_with("\n0\n10\n20\n"));
    for command in ["status", "logs", "cancel", "wait", "explain", "hold", "fetch", "rerun"] {
        assert!(alice.topcluster(&[command, &absent]).refusal().contains("has no index 11"));
    }
    site.user("bob").topcluster(&["rerun", &array.id]).refusal();

    site.restart_master();
    alice.write("mended", "whole\n");
    assert_eq!(alice.json(&["rerun", &array.id])["dependents"][0].to_string(), waiter.id);
    assert_eq!(waiter.result(), "next\n");
    array.completed();
    assert_eq!(alice.sh("cat ran"), "0\n10\n20\n10\n");
    assert_eq!(alice.topcluster(&["logs", &middle]).text(), "whole\n");
    assert_eq!(alice.json(&["wait", &middle])[0]["attempts"], 2);
}

/// Each command would outlast all patience if it visited them.
fn unmade_members_cost_nothing(user: &Shell) {
    let job = Jsdl::sh("echo $N; [ $N -lt 3 ] || sleep 600").swept(10_000_000);
    let sweep = user.submit_with(&job, &["--max-running", "1"]);
    let first = sweep.status()["sweep"]["first"].as_u64().unwrap();
    let rows = |options: &str| {
        user.sh(&format!(
            "topcluster jobs --sweep {} {options} | awk 'NR > 1 {{ print $1, $4 }}'",
            sweep.id
        ))
    };
    let [far, last] = [5_000_000, 9_999_999].map(|index| first + index);
    std::thread::scope(|scope| {
        let followed = scope.spawn(|| user.topcluster(&["logs", "-f", &sweep.id]).text());
        let awaited = scope.spawn(|| user.job(&json!(last)).ended());
        sweep.await_output("3\n");
        user.job(&json!(far)).cancel();
        assert_eq!(rows("--state running"), format!("{} running\n", first + 2));
        assert_eq!(rows("--state cancelled"), format!("{far} cancelled\n"));
        assert!(rows("").ends_with(&format!("\n{}-{last} queued\n", first + 3)));
        assert_eq!(
            user.sh(&format!("topcluster jobs --json --sweep {} | head -c 6", sweep.id)),
            "[{\"id\""
        );
        sweep.cancel();
        assert_eq!(followed.join().unwrap(), numbers(3));
        assert_eq!(awaited.join().unwrap()["state"], "cancelled");
    });
    assert_eq!(sweep.output(), numbers(3));
    assert_eq!(user.json(&["fetch", &sweep.id])["files"], json!([]));
}

fn jobs_are_cancelled_by_list_name_state_or_owner(site: &Sandbox) {
    let (alice, root) = (site.alice(), site.root());
    let held = |user: &Shell, name| user.submit_with(&Jsdl::command(name, &[]), &["--hold"]).id;
    let ids = ["a", "a", "b", "bb", "c"].map(|name| held(&alice, name));
    let bobs = held(&site.user("bob"), "b");
    let cancelled = |user: &Shell, options: &[&str]| {
        let jobs = user.json(&[&["cancel"], options].concat());
        assert!(jobs.as_array().unwrap().iter().all(|job| job["state"] == "cancelled"));
        Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| job["id"].to_string()))
    };
    assert_eq!(cancelled(&alice, &[&ids[..2].join(",")]), ids[..2]);
    assert_eq!(cancelled(&alice, &["--name", "b"]), ids[2..3]);
    assert!(
        alice
            .topcluster(&["cancel", &ids[3], &bobs])
            .refusal()
            .contains(&format!("no job {bobs} "))
    );
    assert_eq!(cancelled(&alice, &["--state", "queued"]), ids[4..]);
    assert_eq!(cancelled(&root, &["--owner", "bob"]), [bobs]);
}

#[test]
fn a_large_sweep_is_made_as_needed_keeps_its_limit_and_is_cancelled_whole_or_in_part() {
    let site = Sandbox::up(&[]);
    let alice = site.alice();
    let sweep = alice.submit_with(&Jsdl::sh("sleep 600").swept(100_000), &["--max-running", "3"]);
    let summary =
        |key: &'static str, count: u64| move |status: &Value| status["sweep"][key] == count;
    sweep.reach("three members", summary("running", 3));
    assert_eq!(alice.sh("squeue --noheader").lines().count(), 3);

    let [first, fourth, fifth, last] = [2, 5, 6, 100_001].map(|id| alice.job(&json!(id)));
    assert_eq!(fourth.cancel()["state"], "cancelled");
    assert_eq!(first.cancel()["state"], "cancelled");
    fifth.running();
    assert_eq!(last.status()["state"], "queued");
    site.user("bob").topcluster(&["status", &last.id]).refusal();

    assert_eq!(sweep.cancel()["sweep"]["cancelled"], 100_000);
    assert_eq!(last.status()["state"], "cancelled");
    unmade_members_cost_nothing(&alice);
    jobs_are_cancelled_by_list_name_state_or_owner(&site);
    site.assert_nothing_is_left();
}

#[test]
fn every_member_runs_once_although_the_master_is_killed() {
    let site = Sandbox::up(&[]);
    let alice = site.alice();
    let sweep = alice.submit(&Jsdl::sh("echo $N >>~/ran; sleep 0.05").swept(120));
    sweep.reach("a tenth", |status| status["sweep"]["completed"].as_u64() > Some(12));
    site.restart_master();
    sweep.completed();
    assert_eq!(alice.sh("sort -n ran"), numbers(120));
    site.assert_nothing_is_left();
}

#[test]
fn a_member_that_the_site_cannot_run_fails_alone() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let job = Jsdl::sh("echo $TOPCLUSTER_CORES").cores(1).sweep("//IndividualCPUCount/Exact", 3);
    let sweep = site.alice().submit(&job);
    sweep.ended();
    assert_eq!(sweep.output(), numbers(2));
    let refused = &members(&site.alice(), &sweep)[2];
    assert!(refused["detail"].as_str().unwrap().contains("3 cores"), "{refused}");
}

#[test]
fn a_state_picks_an_arrays_members_for_cancel() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let script = "#SBATCH -a 1-10000000%1\nuntil [ -e go ]; do sleep 0.1; done";
    let array = alice.submit_script(script, &[]);
    array.reach("a running member", |status| status["sweep"]["running"] == 1);
    let first = alice.job(&array.status()["sweep"]["first"]);
    first.running();
    assert_eq!(alice.json(&["cancel", &first.id, "--state", "queued"]), json!([]));
    assert_eq!(alice.json(&["cancel", "--state", "queued"])[0]["sweep"]["cancelled"], 9_999_999);
    alice.sh("touch go");
    assert_eq!(array.ended()["detail"], "1 of 10000000 members completed, 9999999 cancelled");
}
