//! Pages that stay open, over plain HTTP as through `ssh -L`.

use std::process::Stdio;

use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

use super::browser::Browser;
use super::named;

/// Gives the job no more than a warning.
const WARNED: &str = "<Unheard xmlns='urn:unheard'/>";

#[test]
fn in_a_tunnel_a_form_makes_one_job_and_any_number_of_pages_follow_theirs() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let tunnel = alice.json(&["dashboard"]);
    let (url, socket) = (tunnel["url"].as_str().unwrap(), tunnel["socket"].as_str().unwrap());
    let forward = format!("listen tunnel\n bind 127.0.0.1:8080\n server master unix@{socket}\n");
    alice.write("tunnel.cfg", forward);
    // It ends with its input.
    let forward = "/usr/sbin/haproxy -q -db -f tunnel.cfg & read -r _; kill $!";
    let mut forwarder =
        alice.command(&["sh", "-c", forward]).stdin(Stdio::piped()).spawn().unwrap();
    let browser = Browser::start(&site);
    browser.open(url);
    browser.send("[name=token]", tunnel["token"]["secret"].as_str().unwrap());
    browser.await_text(".account", "alice");

    let gated = Jsdl::sh("echo started; until [ -e ~/go ]; do sleep 0.1; done; echo ended");
    browser.open(&format!("{url}submit"));
    let job = serde_json::json!(named(gated, "gated", "demo").description(WARNED).to_string());
    browser.on("textarea", &format!("it.value = {job}"));
    browser.double_click("main .primary");
    browser.await_text("#outcome", "Job 1 is submitted, with warnings");
    browser.on("#outcome", "it.replaceChildren()");
    browser.click("main .primary");
    browser.await_text("#outcome", "Job 1 is submitted, with warnings");
    browser.reload();
    assert_eq!(alice.json(&["jobs"]).as_array().unwrap().len(), 1);

    for _ in 0..7 {
        browser.open_tab(&format!("{url}jobs/1"));
        browser.await_text("#stdout", "started");
    }
    let is_lost = || browser.on("#lost", "return !it.hidden") == true;
    assert!(!is_lost());
    site.kill("master");
    wait_until("the page to miss the master", is_lost);
    site.revive("master");
    wait_until("the page to find the master", || !is_lost());

    browser.on(
        "button.danger",
        "it.focus(); getSelection().selectAllChildren(document.querySelector('h1'))",
    );
    alice.sh("touch go");
    browser.await_text(".badge", "completed");
    browser.await_text("#stdout", "ended");
    assert_eq!(browser.text("#stdout"), "started\nended\n");
    assert_eq!(browser.on("h1", "return getSelection().toString().trim()"), "Job 1 gated");

    let found = alice.submit(&named(Jsdl::sh("sleep 600"), "sought", "demo"));
    browser.open(&format!("{url}jobs?name=sought"));
    browser.await_text(".badge", "running");
    found.cancel();
    browser.await_text(".badge", "cancelled");

    // The next token ends this one.
    alice.json(&["dashboard"]);
    browser.await_text("h1", "Sign in");
    drop(forwarder.stdin.take());
    forwarder.wait().unwrap();
}
