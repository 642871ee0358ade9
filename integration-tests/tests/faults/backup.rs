use topcluster_integration_tests::Jsdl;

use super::support::{echo_logins, gated, site_with};

#[test]
fn a_restored_site_has_its_jobs_logs_and_builds_and_runs_nothing_twice_unasked() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    site.add_example_app("greeter/1.0");
    let ended = alice.submit(&Jsdl::sh("echo remembered").app("greeter"));
    ended.completed();
    let held = alice.submit_with(&Jsdl::sh("true"), &["--hold"]);
    let overtaken = alice.submit(&gated("overtaken"));
    overtaken.await_output("started");
    let url = "http://me:hunter2@127.0.0.1:8099/f";
    let staging = format!(
        "<DataStaging><FileName>f</FileName><Source><URI>{url}</URI></Source></DataStaging>"
    );
    let [staged, dropped] = [(); 2].map(|()| {
        alice.submit_with(&Jsdl::sh("cat f").description(&staging).swept(2), &["--hold"])
    });
    dropped.cancel();
    let before = (ended.status(), root.json(&["apps"]));
    root.json(&["backup", "/run/site.tar.zst"]);
    alice.sh("touch overtaken.go");
    overtaken.completed();
    let records = root.sh("tar -xOf /run/site.tar.zst records.jsonl");
    assert!(!records.contains("hunter2") && !records.contains("104,117,110,116"));
    // The open sweep's document, and its first member's staging.
    assert_eq!(records.matches("nonce").count(), 2);
    let forgotten = alice.submit_with(&Jsdl::sh("true"), &["--hold"]);

    site.kill("master");
    assert!(root.topcluster(&["restore", "/run/site.tar.zst"]).refusal().contains("is not empty"));
    root.sh("rm -r /var/lib/topcluster/*; head --bytes -2 /run/site.tar.zst >/run/cut.tar.zst");
    assert!(
        root.topcluster(&["restore", "/run/cut.tar.zst"]).refusal().contains("not a whole backup")
    );
    root.json(&["restore", "/run/site.tar.zst"]);
    site.revive("master");
    site.await_master();

    assert_eq!((ended.status(), root.json(&["apps"])), before);
    assert_eq!(ended.output(), "remembered\n");
    for status in [overtaken.completed(), held.status()] {
        assert!(status["detail"].as_str().unwrap().contains("restored from a backup"), "{status}");
    }
    assert_eq!(alice.sh("cat overtaken.runs"), "run\n");
    root.json(&["nodes", "unpause"]);
    assert_eq!(held.status()["detail"], "held until it is released");
    alice.json(&["release", &held.id]);
    held.completed();
    let mut server = echo_logins(&site, 2);
    alice.json(&["release", &staged.id]);
    assert_eq!(staged.result(), "Basic bWU6aHVudGVyMg==".repeat(2));
    server.wait().unwrap();
    root.sh("topcluster backup /run/later.tar.zst");
    assert!(!root.sh("tar -xOf /run/later.tar.zst records.jsonl").contains("nonce"));
    assert_ne!(alice.submit(&Jsdl::sh("true")).id, forgotten.id);
}
