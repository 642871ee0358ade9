use topcluster_integration_tests::Jsdl;

use super::support::site_with;

#[test]
fn a_restored_site_has_its_jobs_logs_and_builds_and_starts_nothing_until_it_is_told_to() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    site.add_example_app("greeter/1.0");
    let ended = alice.submit(&Jsdl::sh("echo remembered").app("greeter"));
    ended.completed();
    let held = alice.submit_with(&Jsdl::sh("true"), &["--hold"]);
    let before = (ended.status(), root.json(&["apps"]));
    root.json(&["backup", "/run/site.tar.zst"]);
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
    alice.json(&["release", &held.id]);
    assert_eq!(held.status()["detail"], "an admin has paused all starts");
    root.json(&["nodes", "unpause"]);
    held.completed();
    assert_ne!(alice.submit(&Jsdl::sh("true")).id, forgotten.id);
}
