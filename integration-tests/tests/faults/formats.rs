//! What each released format has stored opens whole. `TOPCLUSTER_BLESS=1` adds the fixtures of a
//! new format; those that exist are never rewritten.

use std::path::Path;

use serde_json::{Value, json};
use topcluster_integration_tests::{Jsdl, Sandbox, checkout};

use super::support::site_with;

const FORMATS: [u32; 1] = [1];
/// So that the fixtures' jobs never expire.
const KEEP: &str = "jobs.keep=100years";
const STATE: &str = "/var/lib/topcluster";
const TEMPLATE: &str = r#"<top name="kept" version="1"><action name="deploy"><run>touch ${prefix}/file</run></action></top>"#;

fn write_fixtures(directory: &Path) {
    let site = site_with("1", &[KEEP]);
    let (alice, root) = (site.alice(), site.root());
    root.write("/run/kept.addl", TEMPLATE);
    root.json(&["apps", "add", "/run/kept.addl"]);
    root.json(&["token", "create", "bob", "--lifetime", "1s", "--note", "old"]);
    alice
        .submit_with(
            &Jsdl::sh("echo in a guest").os("debian-13").app("kept"),
            &["--idempotency-key", "first"],
        )
        .completed();
    alice.submit(&Jsdl::sh("exit 3")).ended();
    let sweep = alice.submit_with(&Jsdl::sh("echo $N").swept(2), &["--hold"]);
    alice.submit_with(&Jsdl::sh("echo last").app("kept"), &["--after-ok", &sweep.id]);
    std::fs::create_dir_all(directory).unwrap();
    root.json(&["backup", directory.join("backup.tar.zst").to_str().unwrap()]);
    site.kill("master");
    root.run(&["tar", "-C", STATE, "-czf", directory.join("state.tar.gz").to_str().unwrap(), "."])
        .assert_code(0);
}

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
fn a_store_and_a_backup_of_every_format_open_whole() {
    let site = site_with("1", &[KEEP]);
    for format in FORMATS {
        let directory = checkout(&format!("integration-tests/fixtures/format-{format}"));
        if !directory.exists() && std::env::var_os("TOPCLUSTER_BLESS").is_some() {
            write_fixtures(&directory);
        }
        for (file, restore) in [
            ("state.tar.gz", &*format!("tar -C {STATE} -xf")),
            ("backup.tar.zst", "topcluster restore"),
        ] {
            site.kill("master");
            site.root().write("/run/fixture", std::fs::read(directory.join(file)).unwrap());
            site.root().sh(&format!("rm -r {STATE}/*; {restore} /run/fixture"));
            site.revive("master");
            site.await_master();
            assert_whole(&site);
            site.assert_nothing_is_left();
        }
    }
}
