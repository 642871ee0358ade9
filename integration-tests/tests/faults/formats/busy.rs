//! `busy-state.tar.gz` and `busy-backup.tar.zst` of format 1. Release 9bd602b wrote both at one
//! moment, on one host of four cores, with Slurm's ids from 5000. All jobs but 2 are alice's.
//!
//! | Job | At that moment |
//! |---|---|
//! | 1 to 3 | Completed, with a kept file; failed; cancelled while it ran |
//! | 4 | Completed, on the two cores that its model chose |
//! | 5 | A sweep whose members, 6 to 8, have completed |
//! | 9, 10 | Running on bare metal. 10 is not rerunnable |
//! | 11 | A script with `--array=1-6%1` and the application `greeter` |
//! | 12 to 14 | Its members in one placeholder: completed, failed and running |
//! | 15 to 17 | Its members that are not made yet, of which 16 was cancelled |
//! | 18 | The one node of the service `portal`, serving |
//! | 19 | Pending in Slurm |
//! | 20 | Held, with a file that was sent along |
//! | 21 to 25 | `--after-ok 9`, `--after-any 9`, the same two for 10, and `--after-any 11` |
//! | 26 | Held, with a password for staging in from 127.0.0.1:8099 |
//!
//! Every payload but the service's first adds a line with its name to `~/runs`. Those of 9, 10 and
//! 14 then last until `~/go` exists. A fresh sandbox's Slurm knows none of the placeholders.

use serde_json::{Value, json};
use topcluster_integration_tests::{Job, Jsdl, Sandbox, wait_until};

use super::{KEEP, open_store, restore_backup};
use crate::faults::support::{echo_logins, running_again};

/// Lines of id, name, state, exit code, attempts, and output without the greeter's signature.
const HAD_ENDED: &str = r#"
    1 completed completed 0 1 "out\n"
    2 failed failed 3 1 "failing\n"
    3 cancelled cancelled null 1 "started\n"
    4 sized completed 0 1 "2\n"
    5 swept completed 0 1 "1\n2\n3\n"
    6 swept completed 0 1 "1\n"
    7 swept completed 0 1 "2\n"
    8 swept completed 0 1 "3\n"
    12 half completed 0 1 "Hello, 1\n"
    13 half failed 2 1 "Hello, 2\n"
    16 half cancelled null 1 ""
"#;
const WAITING: &str = r#"
    15 half queued null 1 ""
    17 half queued null 1 ""
    20 held queued null 1 ""
    21 ok-rerunnable queued null 1 ""
    22 any-rerunnable queued null 1 ""
    25 any-half queued null 1 ""
    26 password queued null 1 ""
"#;
const HAVE_WAITED: &str = r#"
    11 half failed 1 1 "Hello, 1\nHello, 2\nHello, 3\nended\nHello, 4\nHello, 6\n"
    15 half completed 0 1 "Hello, 4\n"
    17 half completed 0 1 "Hello, 6\n"
    20 held completed 0 1 "sent\n"
    21 ok-rerunnable completed 0 1 "ok-rerunnable\n"
    22 any-rerunnable completed 0 1 "any-rerunnable\n"
    25 any-half completed 0 1 "any-half\n"
    26 password completed 0 1 "Basic bWU6aHVudGVyMg=="
"#;
/// The lines in `~/runs` of the jobs that run whichever way the site was opened.
const RUNS: &str = "rerunnable half-3 half-4 half-6 pending held ok-rerunnable any-rerunnable \
    any-fragile any-half password";

#[test]
fn a_store_opens_whole_and_what_ran_is_started_again_if_it_may_be() {
    let site = fresh_site();
    open_store(&site, "format-1/busy-state.tar.gz");
    for (id, output) in [(9, "started"), (14, "Hello")] {
        running_again(&job(&site, id), 2);
        job(&site, id).await_output(output);
    }
    await_ends(&site, &[10, 19, 23, 24]);
    let settled = r#"
        10 fragile failed null 1 "started\n"
        19 pending completed 0 2 "pending\n"
        23 ok-fragile failed null 1 ""
        24 any-fragile completed 0 1 "any-fragile\n"
    "#;
    let running = r#"
        9 rerunnable running null 2 "started\n"
        11 half running null 1 "Hello, 1\nHello, 2\nHello, 3\n"
        14 half running null 2 "Hello, 3\n"
    "#;
    assert_jobs(&site, &[HAD_ENDED, WAITING, settled, running]);
    assert_eq!(counts(&site, 11), [6, 2, 1, 1, 1, 1]);
    assert_history(&site);

    finish(&site);
    let ended = r#"
        9 rerunnable completed 0 2 "started\nended\n"
        14 half completed 0 2 "Hello, 3\nended\n"
    "#;
    assert_jobs(&site, &[HAD_ENDED, HAVE_WAITED, settled, ended]);
    assert_runs(&site, RUNS);
}

#[test]
fn a_backup_opens_whole_and_what_was_open_runs_once_it_is_released() {
    let site = fresh_site();
    restore_backup(&site, "format-1/busy-backup.tar.zst");
    for id in [9, 10, 11, 14].into_iter().chain(19..=26) {
        job(&site, id).reach("its hold", |status| detail(status).contains("from a backup"));
    }
    let held = r#"
        9 rerunnable queued null 1 ""
        10 fragile queued null 1 ""
        11 half running null 1 "Hello, 1\nHello, 2\n"
        14 half queued null 1 ""
        19 pending queued null 1 ""
        23 ok-fragile queued null 1 ""
        24 any-fragile queued null 1 ""
    "#;
    assert_jobs(&site, &[HAD_ENDED, WAITING, held]);
    assert_eq!(counts(&site, 11), [6, 3, 0, 1, 1, 1]);
    assert_history(&site);
    assert_runs(&site, "");

    site.root().json(&["nodes", "unpause"]);
    finish(&site);
    let ended = r#"
        9 rerunnable completed 0 1 "started\nended\n"
        10 fragile completed 0 1 "started\nended\n"
        14 half completed 0 1 "Hello, 3\nended\n"
        19 pending completed 0 1 "pending\n"
        23 ok-fragile completed 0 1 "ok-fragile\n"
        24 any-fragile completed 0 1 "any-fragile\n"
    "#;
    assert_jobs(&site, &[HAD_ENDED, HAVE_WAITED, ended]);
    assert_runs(&site, &format!("{RUNS} fragile ok-fragile"));
}

fn fresh_site() -> Sandbox {
    Sandbox::up(&["--hosts", "1", "--host-spec", "cores=4", "--set", KEEP])
}

fn job(site: &Sandbox, id: u64) -> Job<'_> {
    site.root().job(&json!(id))
}

fn detail(status: &Value) -> &str {
    status["detail"].as_str().unwrap()
}

fn await_ends(site: &Sandbox, ids: &[u64]) {
    for id in ids {
        job(site, *id).ended();
    }
}

/// The tables have every job but the probe of `assert_history` and the service's nodes, which come
/// and go in their own time.
#[track_caller]
fn assert_jobs(site: &Sandbox, tables: &[&str]) {
    let listings = [&["jobs"][..], &["jobs", "--sweep", "5"], &["jobs", "--sweep", "11"]];
    let listings = listings.map(|command| site.root().json(command));
    let jobs = listings.iter().flat_map(|listing| listing.as_array().unwrap());
    let line = |status: &Value| {
        let fields = ["id", "name", "state", "exit_code", "attempts"];
        let fields = fields.map(|key| status[key].to_string()).join(" ").replace('"', "");
        let output = site.root().job(&status["id"]).output().replace(", from greeter 1.0", "");
        format!("{fields} {output:?}")
    };
    let jobs = jobs.filter(|it| it["name"] != "portal" && it["name"] != "probe");
    let found = Vec::from_iter(jobs.map(line));
    let lines = tables.iter().flat_map(|table| table.trim().lines());
    let expected = Vec::from_iter(lines.map(|line| line.trim().to_owned()));
    let missing = Vec::from_iter(expected.iter().filter(|line| !found.contains(line)));
    let surplus = Vec::from_iter(found.iter().filter(|line| !expected.contains(line)));
    assert!(missing.is_empty() && surplus.is_empty(), "expected {missing:#?}, found {surplus:#?}");
    assert_eq!(found.len(), expected.len());
}

/// Members in all, and queued, running, completed, failed and cancelled.
fn counts(site: &Sandbox, sweep: u64) -> [u64; 6] {
    let summary = &job(site, sweep).status()["sweep"];
    ["members", "queued", "running", "completed", "failed", "cancelled"]
        .map(|key| summary[key].as_u64().unwrap())
}

/// What is known of the ended jobs, besides their lines.
fn assert_history(site: &Sandbox) {
    let alice = site.alice();
    assert_eq!(alice.topcluster(&["logs", "1"]).stderr, "err\n");
    alice.json(&["fetch", "1", "--to", "fetched"]);
    assert_eq!(alice.sh("cat fetched/result"), "kept\n");
    let bobs = site.user("bob").json(&["jobs"]);
    assert_eq!(Vec::from_iter(bobs.as_array().unwrap().iter().map(|it| &it["id"])), [2]);
    assert_eq!(counts(site, 5), [3, 0, 0, 3, 0, 0]);
    assert_eq!([12, 13].map(|id| job(site, id).status()["placeholder"].clone()), ["5007"; 2]);
    assert!(alice.topcluster(&["logs", "--deploy", "12"]).text().contains("greeter"));

    let prediction = &job(site, 4).status()["prediction"];
    assert_eq!([&prediction["processes"], &prediction["seconds"]], [2.0, 10.0]);
    let same_model = Jsdl::sh("true").resource(
        r#"<topcluster:Sizing><metapl><compute seconds="10 + 100 * abs(size - 2)"/></metapl></topcluster:Sizing>"#,
    );
    let probe = alice.submit_with(&same_model, &["--hold", "--name", "probe"]).cancel();
    assert_eq!(probe["prediction"]["corrected_by"], 1);
    assert!(probe["id"].as_u64() > Some(26));
}

/// Lets every job end, and stops the service once a new node has taken the lost one's place.
fn finish(site: &Sandbox) {
    let alice = site.alice();
    let mut server = echo_logins(site, 1);
    for id in [20, 26] {
        assert_eq!(detail(&job(site, id).status()), "held until it is released");
        alice.json(&["release", &id.to_string()]);
    }
    alice.sh("touch go");
    await_ends(site, &[9, 10, 11, 19, 20, 21, 22, 23, 24, 25]);
    job(site, 26).completed();
    server.wait().unwrap();
    assert_eq!(counts(site, 11), [6, 0, 0, 4, 1, 1]);

    wait_until("the service's new node", || {
        let status = alice.json(&["service", "status", "portal"]);
        status["state"] == "available" && status["endpoints"]["web"][0]["job"].as_u64() > Some(26)
    });
    alice.json(&["service", "stop", "portal"]);
    assert_eq!(job(site, 18).ended()["name"], "portal");
    site.assert_nothing_is_left();
}

/// Each of these payloads has run once since the site was opened, and no other has.
#[track_caller]
fn assert_runs(site: &Sandbox, names: &str) {
    let runs = site.alice().sh("touch runs; cat runs");
    let [found, expected] = [&*runs, names].map(|text| {
        let mut names = Vec::from_iter(text.split_whitespace());
        names.sort_unstable();
        names
    });
    assert_eq!(found, expected);
}
