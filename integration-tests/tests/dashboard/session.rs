//! Signing in and out over HTTPS, a token's end, and a restart of the master under open pages.

use topcluster_integration_tests::{Jsdl, Sandbox, eventually};

use super::browser::Browser;
use super::{URL, token};

pub(super) fn pages_outlast_a_restart(site: &Sandbox, browser: &Browser) {
    let alice = site.alice();
    let script = "echo before; until [ -e ~/restarted ]; do sleep 0.1; done; echo after; sleep 600";
    let job = alice.submit(&Jsdl::sh(script));
    browser.open(&format!("{URL}/jobs/{}", job.id));
    browser.await_text("#stdout", "before");
    site.kill("master");
    browser.await_text("#lost:not([hidden])", "the master does not answer");
    browser.click("button.danger");
    browser.await_text("#answer", "The master does not answer");
    browser.screenshot("lost");
    alice.sh("touch restarted");
    site.revive("master");
    browser.await_text("#stdout", "after");
    browser.await_gone("#lost:not([hidden])");
    assert_eq!(browser.text("#stdout"), "before\nafter\n");
    browser.click("button.danger");
    browser.await_text(".badge", "cancelled");
    assert!(browser.on("#answer:not([hidden])", "return it").is_null());
    assert!(job.status()["cancelled_by"].is_null());
}

pub(super) fn signing_out_leaves_nothing_to_go_back_to(browser: &Browser) {
    browser.open(&format!("{URL}/jobs"));
    let cookie = browser.cookies()[0].take();
    assert_eq!([&cookie["secure"], &cookie["httpOnly"]], [true, true]);
    browser.click("#account button");
    browser.await_text("h1", "Sign in");
    assert_eq!(browser.cookies(), serde_json::json!([]));
    browser.back();
    browser.await_text("h1", "Sign in");
    assert_eq!(browser.text(".trouble"), "");
}

/// The browser is signed out.
pub(super) fn an_expired_token_leads_to_signing_in_and_back(site: &Sandbox, browser: &Browser) {
    let (page, mut seconds) = (format!("{URL}/jobs?name=fold"), 3);
    // On a busy machine a token may expire before it has been used.
    eventually("a token that lasts until it is used", || {
        seconds *= 2;
        browser.open(&format!("{URL}/sign-in?next=%2Fjobs%3Fname%3Dfold"));
        browser.type_into("[name=token]", &token(site, "alice", &format!("{seconds}s")));
        browser.click("main .primary");
        let shown = eventually("an answer", || {
            Some(browser.text("#account, .trouble")).filter(|it| !it.is_empty())
        });
        shown.starts_with("alice").then_some(())
    });
    browser.await_text(".trouble", "Your token has expired or was revoked");
    super::phone::assert_readable(browser, "sign-in", &["Token"]);
    let issued = site.root().json(&["token", "create", "alice"]);
    browser.send("[name=token]", issued["secret"].as_str().unwrap());
    browser.await_text("#account", "alice");
    assert_eq!(browser.on("body", "return location.href"), page);

    browser.open(&format!("{URL}/submit"));
    site.root().json(&["token", "revoke", issued["id"].as_str().unwrap()]);
    browser.send("textarea", "#!/bin/sh\necho typed\n");
    browser.await_text(".trouble", "You are no longer signed in");
    assert_eq!(browser.on("textarea", "return it.value"), "#!/bin/sh\necho typed\n");
}
