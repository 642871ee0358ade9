//! What an admin does to hosts, templates and VMs, and that nobody else can.

use serde_json::json;
use topcluster_integration_tests::{Jsdl, Sandbox, checkout, other_os, wait_until};

use super::browser::Browser;
use super::{MARKUP, URL, named, on_socket};

pub(super) fn drains_and_pauses(site: &Sandbox, browser: &Browser) {
    let root = site.root();
    let cores = root.json(&["nodes"])[0]["cores"].clone();
    browser.open(&format!("{URL}/hosts"));
    browser.click("[data-call='PUT /v1/nodes/host2/drain']");
    browser.type_into("[name=reason]", MARKUP);
    browser.await_refresh();
    browser.screenshot("drain");
    browser.click("dialog[open] .primary");
    browser.await_text("tbody tr:last-child", MARKUP);
    let host = &root.json(&["nodes"])[1];
    assert_eq!([&host["state"], &host["reason"]], ["drained", MARKUP]);
    browser.confirm("[data-call='PUT /v1/pause']");
    browser.await_text("#paused", "paused all starts");
    super::phone::assert_readable(browser, "hosts-drained", &["drained", "Resume", "Unpause"]);

    browser.open(URL);
    assert!(browser.text("#out-of-use").contains(&format!("host2 is drained: {MARKUP}")));
    let tiles = browser.text(".tiles");
    assert!(
        tiles.contains(&format!("of {cores} that are up")) && tiles.contains("of 2, 1 drained"),
        "{tiles}"
    );
    assert!(browser.on("img", "return it").is_null());
    let metrics = on_socket(&root, "/metrics", &[]);
    assert!(
        metrics.contains(&format!("topcluster_cores {cores}\n"))
            && metrics.contains("topcluster_paused 1\n")
    );
    super::phone::assert_readable(browser, "overview-drained", &["host2 is drained", "Unpause"]);
    browser.click("#paused button");
    browser.await_gone("#paused");

    browser.open(&format!("{URL}/hosts"));
    browser.click("[data-call='DELETE /v1/nodes/host2/drain']");
    browser.await_gone(".badge.drained");
    let host = &root.json(&["nodes"])[1];
    assert_eq!([&host["state"], &host["reason"]], [&json!("up"), &json!(null)]);
}

pub(super) fn adds_and_removes_templates(site: &Sandbox, browser: &Browser) {
    let root = site.root();
    let add = |field: &str, path: &str| {
        browser.type_into(field, path);
        browser.click("#templates .primary");
    };
    let packed = "<top name='packed' version='1+a' command='packed'><import>parts/deploy.addl</import></top>";
    root.write("/dev/shm/apps/packed.addl", packed);
    let deploy =
        "<top><action name='deploy'><fetch url='../bin' to='${prefix}/bin'/></action></top>";
    root.write("/dev/shm/apps/parts/deploy.addl", deploy);
    root.write("/dev/shm/apps/bin/packed", "#!/bin/sh\necho from a folder\n");
    // The master could read this file, but it is not among those that were picked.
    root.write("/dev/shm/outward.addl", packed.replace("parts/", "/dev/shm/apps/parts/"));
    root.write("/dev/shm/broken.addl", "<top name='broken' version='1'>\n<acton/></top>");

    browser.open(&format!("{URL}/apps"));
    add("#files", "/dev/shm/broken.addl");
    browser.await_text("#outcome", "broken.addl:2:1: ");
    add("#files", "/dev/shm/outward.addl");
    browser.await_text("#outcome", "not among the files that were sent");
    assert_eq!(root.json(&["apps"]), json!([]));
    add("#files", checkout("examples/apps/greeter/1.0.addl").to_str().unwrap());
    browser.await_text("#applications", "greeter/1.0");
    add("#folder", "/dev/shm/apps");
    browser.await_text("#applications", "packed/1+a");
    root.sh("rm -r /dev/shm/apps");
    assert_eq!(site.alice().submit(&Jsdl::sh("packed").app("packed")).result(), "from a folder\n");
    super::phone::assert_readable(browser, "apps", &["packed/1+a", "Remove", "Add"]);

    browser.confirm("[data-call*='/packed/']");
    browser.await_gone("[data-call*='/packed/']");
    assert_eq!(root.json(&["apps"]).as_array().unwrap().len(), 1);
}

/// Leaves a VM in the pool.
pub(super) fn scales_and_stops_a_users_service(site: &Sandbox, browser: &Browser) {
    let alice = site.alice();
    let component = "name = 'web'\ncommand = 'sleep 600'\nrate_in = 10\nload = 10";
    alice.write(
        "idle.toml",
        format!("name = 'idle'\nnodes = {{ min = 1, max = 1 }}\n[[component]]\n{component}"),
    );
    alice.json(&["service", "deploy", "idle.toml"]);
    browser.open(&format!("{URL}/services"));
    browser.click("[data-call='POST /v1/services/idle/scale?owner=alice']");
    browser.type_into("[name=hit_rate]", "12.5");
    browser.click("dialog[open] .primary");
    wait_until("the new rate", || {
        alice.json(&["service", "status", "idle"])["hit_rate"]["source"] == "scale"
    });
    browser.await_gone("dialog[open]");
    browser.confirm("[data-call='DELETE /v1/services/idle?owner=alice']");
    browser.await_text("#services", "There are no services");
}

pub(super) fn warms_and_pins(site: &Sandbox, browser: &Browser) {
    let vm = || site.root().json(&["cache"])[0].take();
    browser.open(&format!("{URL}/cache"));
    browser.click("[data-dialog=warm]");
    for (field, value) in [("os", other_os()), ("application", "greeter/1.0"), ("host", "host2")] {
        browser.on(&format!("[name={field}]"), &format!("it.value = {}", json!(value)));
    }
    browser.click("dialog[open] summary");
    browser.type_into("[name=cores]", "999");
    browser.click("dialog[open] .primary");
    browser.await_text("dialog[open] .warning", "999");
    browser.screenshot("warm");
    browser.send("[name=cores]", "");
    browser.await_text("#job .badge", "completed");
    let warmed = vm();
    assert_eq!(
        [&warmed["host"], &warmed["applications"][0]["application"]],
        ["host2", "greeter/1.0"]
    );

    browser.open(&format!("{URL}/cache"));
    for (method, is_pinned) in [("PUT", true), ("DELETE", false)] {
        let button = format!("[data-call^={method}][data-call$='/pin']");
        browser.double_click(&button);
        browser.await_gone(&button);
        assert_eq!(vm()["pinned"], is_pinned);
    }
    super::phone::assert_readable(browser, "cache", &["sandbox-vm1", "greeter/1.0", "Evict"]);
}

pub(super) fn evicts(site: &Sandbox, browser: &Browser) {
    browser.open(&format!("{URL}/cache"));
    browser.click("button.danger");
    browser.click("dialog[open] [data-close]");
    browser.await_refresh();
    assert_eq!(site.root().json(&["cache"])[0]["name"], "sandbox-vm1");
    browser.confirm("button.danger");
    browser.await_text("#cache", "There are no VMs");
    assert_eq!(site.root().json(&["cache"]), json!([]));
}

pub(super) fn cancels_a_users_job(site: &Sandbox, browser: &Browser) {
    let alice = site.alice();
    let job = alice.submit(&named(Jsdl::sh("sleep 600"), "unwanted", "demo"));
    browser.open(&format!("{URL}/jobs/{}", job.id));
    browser.await_text(".badge", "running");
    browser.confirm("button.danger");
    browser.await_text(".badge", "cancelled");
    assert_eq!(browser.text("#detail"), "cancelled by root");
    assert_eq!(job.status()["cancelled_by"], "root");
    let status = alice.topcluster(&["status", &job.id]).text();
    assert!(
        status.starts_with(&format!("job {} (unwanted) cancelled by root\n", job.id)),
        "{status}"
    );

    let held = alice.submit_with(&Jsdl::sh("true"), &["--hold"]);
    assert_eq!(site.root().json(&["cancel", &held.id])["detail"], "cancelled by root");
}

/// The browser is signed in as the admin, and becomes a user's while a dialog is open.
pub(super) fn is_alone_in_that(site: &Sandbox, browser: &Browser) {
    browser.open(&format!("{URL}/hosts"));
    browser.click("[data-call='PUT /v1/pause']");
    let token = super::token(site, "alice", "1h");
    let sign_in = "return fetch('/sign-in', { method: 'POST', body: new URLSearchParams({ token: TOKEN }) }).then(() => null)";
    browser.on("body", &sign_in.replace("TOKEN", &json!(token).to_string()));
    browser.click("dialog[open] .primary");
    browser.await_text("dialog[open] .warning", "only an admin may do this");
    wait_until("the page to be the user's", || browser.text("#account").starts_with("alice"));
    for page in ["hosts", "cache", "apps"] {
        browser.open(&format!("{URL}/{page}"));
        assert!(!browser.text("tbody").is_empty());
        assert!(browser.on("main button", "return it").is_null(), "{page}");
    }
    let from_elsewhere = ["-X", "PUT", "-H", "Origin: http://example.org"];
    assert!(
        on_socket(&site.root(), "/v1/pause", &from_elsewhere).contains("a page of another site")
    );
    assert!(on_socket(&site.root(), "/metrics", &[]).contains("topcluster_paused 0\n"));
}
