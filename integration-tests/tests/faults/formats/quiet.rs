//! `state.tar.gz` and `backup.tar.zst` of format 1, from a site where nothing ran: a job that
//! completed in a guest under an idempotency key, one that failed, a held sweep, a job that waits
//! for that sweep, a template with its build, and a token.

use serde_json::{Value, json};
use topcluster_integration_tests::{Jsdl, Sandbox};

use super::{KEEP, open_store, restore_backup};
use crate::faults::support::site_with;

fn assert_whole(site: &Sandbox) {
    let (alice, root) = (site.alice(), site.root());
    let fields =
        |job: &Value| json!([job["id"], job["state"], job["exit_code"], job["nodes"][0]["image"]]);
    let jobs = Value::from_iter(alice.json(&["jobs"]).as_array().unwrap().iter().map(fields));
    let expected = json!([
        [1, "completed", 0, "debian-13"],
        [2, "failed", 3, null],
        [3, "queued", null, null],
        [6, "queued", null, null]
    ]);
    assert_eq!(jobs, expected);
    assert_eq!(alice.job(&json!(1)).output(), "in a guest\n");
    assert!(
        alice
            .try_submit_with(&Jsdl::sh("true"), &["--idempotency-key", "first"])
            .stderr
            .contains("used for job 1")
    );
    assert_eq!(root.json(&["token", "list"])[0]["note"], "old");
    root.json(&["nodes", "unpause"]);
    alice.json(&["release", "3"]);
    assert_eq!([6, 3].map(|id| alice.job(&json!(id)).result()), ["last\n", "1\n2\n"]);
}

#[test]
fn a_store_and_a_backup_open_whole() {
    let site = site_with("1", &[KEEP]);
    open_store(&site, "format-1/state.tar.gz");
    assert_whole(&site);
    site.assert_nothing_is_left();
    restore_backup(&site, "format-1/backup.tar.zst");
    assert_whole(&site);
    site.assert_nothing_is_left();
}
