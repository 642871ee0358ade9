//! `nodes` shows the hosts that the scheduler itself has closed.

use serde_json::{Value, json};
use topcluster_integration_tests::{Sandbox, wait_until};

/// `reason` is what `nodes` must then give as the scheduler's.
fn check(site: &Sandbox, close: &str, reason: &str, open: &str) {
    let (alice, root) = (site.alice(), site.root());
    let await_host = |expected: Value| {
        wait_until(&expected.to_string(), || {
            let host = &root.json(&["nodes"])[0];
            json!([host["state"], host["scheduler_reason"], host["reason"]]) == expected
        });
    };
    root.sh(close);
    let remark = format!("the scheduler has it as {reason}");
    await_host(json!(["drained", reason, remark]));
    let text = alice.topcluster(&["nodes"]).text();
    assert!(
        text.contains("host1  drained") && text.ends_with(&format!("\nhost1: {remark}\n")),
        "{text}"
    );
    assert!(root.topcluster(&["nodes", "resume", "host1"]).text().contains(&remark));
    root.sh(open);
    await_host(json!(["up", null, null]));
}

#[test]
#[ignore = "long"]
fn slurms_drains_come_and_go_with_their_reasons() {
    let site = Sandbox::up(&["--hosts", "1"]);
    // The sandbox's Slurm would open a host that is DOWN at its next answer to a ping.
    site.add_to_slurm("ReturnToService=0");
    let update = |words| format!("scontrol update NodeName=host1 {words}");
    for (close, reason) in [
        ("State=DRAIN Reason='fan [2] is loud' Comment='ask [ops]'", "DRAIN: fan [2] is loud"),
        ("State=DOWN Reason='Netzteil überhitzt'", "DOWN: Netzteil überhitzt"),
        ("State=FAIL Reason=disk", "FAIL: disk"),
    ] {
        check(&site, &update(close), reason, &update("State=RESUME"));
    }
}

#[test]
#[ignore = "needs OpenPBS"]
fn offline_hosts_of_openpbs_come_and_go_with_their_comments() {
    let site = Sandbox::up(&["--scheduler", "pbs", "--hosts", "1"]);
    check(&site, "pbsnodes -o -C 'new fan' host1", "offline: new fan", "pbsnodes -r host1");
}
