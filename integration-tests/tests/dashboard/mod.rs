//! The dashboard in a browser, and what monitoring systems and spreadsheets read.

mod admin;
pub(crate) mod alerts;
mod browser;
mod phone;
mod session;
mod tunnel;
mod user;

use browser::Browser;
use topcluster_integration_tests::{Jsdl, Sandbox, Shell, other_release};

const URL: &str = "https://10.77.0.1:7410";
const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn named(job: Jsdl, name: &str, project: &str) -> Jsdl {
    let name = name.replace('<', "&lt;");
    job.description(&format!("<JobIdentification><JobName>{name}</JobName><JobProject>{project}</JobProject></JobIdentification>"))
}

fn on_socket(shell: &Shell, path: &str, options: &[&str]) -> String {
    let url = format!("http://localhost{path}");
    let curl =
        ["curl", "-sS", "--noproxy", "*", "--unix-socket", "/run/topcluster/master.sock", &url];
    shell.run(&[&curl, options].concat()).text()
}

fn token(site: &Sandbox, user: &str, lifetime: &str) -> String {
    let issued = site.root().json(&["token", "create", user, "--lifetime", lifetime]);
    issued["secret"].as_str().unwrap().into()
}

fn sign_in(site: &Sandbox, browser: &Browser, user: &str) {
    browser.open(&format!("{URL}/sign-in"));
    browser.send("[name=token]", &token(site, user, "1h"));
    browser.await_text(".account", user);
}

#[test]
#[ignore = "long"]
fn an_admin_runs_the_site_from_the_dashboard() {
    let site = Sandbox::up(&["--hosts", "2", "--set", "api.listen=10.77.0.1:7410"]);
    let browser = Browser::start(&site);
    sign_in(&site, &browser, "root");
    admin::drains_and_pauses(&site, &browser);
    admin::adds_and_removes_templates(&site, &browser);
    admin::cancels_a_users_job(&site, &browser);
    admin::scales_and_stops_a_users_service(&site, &browser);
    admin::warms_and_pins(&site, &browser);
    admin::is_alone_in_that(&site, &browser);
    sign_in(&site, &browser, "root");
    admin::evicts(&site, &browser);
}

#[test]
#[ignore = "long"]
fn a_user_works_in_the_dashboard_until_the_session_ends() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "api.listen=10.77.0.1:7410"]);
    let browser = Browser::start(&site);
    sign_in(&site, &browser, "alice");
    user::mends_a_document_and_holds_and_releases_its_job(&site, &browser);
    user::finds_the_member_that_failed(&site, &browser);
    user::downloads_kept_files(&site, &browser);
    user::reads_a_long_and_growing_log(&site, &browser);
    user::keeps_their_place_in_the_list(&site, &browser);
    user::is_led_on_from_a_wrong_address(&site, &browser);
    session::pages_outlast_a_restart(&site, &browser);
    session::signing_out_leaves_nothing_to_go_back_to(&browser);
    session::an_expired_token_leads_to_signing_in_and_back(&site, &browser);
}

#[test]
fn a_user_signs_in_and_submits_follows_finds_and_cancels_jobs() {
    let site = Sandbox::up(&["--set", "api.listen=10.77.0.1:7410"]);
    let (alice, root) = (site.alice(), site.root());
    site.add_example_app("greeter/1.0");
    let in_vm = named(
        Jsdl::sh("head -n 1 /etc/os-release").in_direct_vm().app("greeter"),
        "os-release",
        "demo",
    );
    let first = alice.submit(&in_vm);
    let others = site.user("bob").submit(&named(Jsdl::sh("sleep 600"), "confidential", "demo"));
    let browser = Browser::start(&site);
    browser.open(URL);
    browser.send("[name=token]", "nonsense");
    browser.await_text(".trouble", "that token is unknown");
    browser
        .send("[name=token]", root.json(&["token", "create", "alice"])["secret"].as_str().unwrap());
    browser.await_text(".account", "alice");
    assert_eq!(browser.on("body", "return document.cookie"), "");
    first.completed();
    alice.submit(&in_vm).completed();
    browser.await_text(".tiles", "50%");
    for (path, text) in [
        ("", "os-release"),
        (&format!("jobs/{}", first.id), &format!("Debian GNU/Linux {}", other_release())),
        ("hosts", "sandbox-vm1"),
        ("cache", "greeter/1.0"),
        ("apps", "greeter"),
        ("services", "There are no services"),
        ("groups", "Threshold"),
    ] {
        browser.open(&format!("{URL}/{path}"));
        browser.await_text("main", text);
        assert!(!browser.text("main").contains("confidential"));
        browser.screenshot(&format!("user-{}", path.replace('/', "-")));
    }
    browser.open(&format!("{URL}/jobs/{}", others.id));
    browser.await_text(".trouble", "there is no job");

    browser.open(&format!("{URL}/submit"));
    browser.send("textarea", &Jsdl::sh("true").os("</textarea>plan9").to_string());
    browser.await_text(".trouble", "no host or image runs `</textarea>plan9`");
    let talkative = Jsdl::sh(&format!(
        "echo '{MARKUP}'; until [ -e ~/go ]; do sleep 0.1; done; echo later; sleep 600"
    ));
    browser.send("textarea", &named(talkative, MARKUP, "demo").to_string());
    browser.await_text("#stdout", MARKUP);
    alice.sh("touch go");
    browser.await_text("#stdout", "later");
    browser.await_text(".badge", "running");
    assert!(browser.text("h1").ends_with(MARKUP));
    assert!(browser.on("img", "return it").is_null());
    browser.on("button.danger", "it.click()");
    browser.await_text(".badge", "cancelled");

    browser.open(&format!("{URL}/jobs"));
    browser.screenshot("user-jobs");
    browser.send("[name=name]", "<img");
    browser.await_text("tbody tr:only-child", MARKUP);
    browser.on(".account button", "it.click()");
    browser.await_text("h1", "Sign in");
    browser.open(&format!("{URL}/jobs"));
    assert_eq!(browser.text("h1"), "Sign in");
}

#[test]
#[ignore = "long"]
fn a_user_saves_and_resumes_a_job() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "api.listen=10.77.0.1:7410"]);
    let alice = site.alice();
    alice.write("job", "#!/bin/sh\nuntil [ -e go ]; do sleep 0.1; done; echo done\n");
    let job = alice.job(&alice.json(&["submit", "--resumable", "job"])["id"]);
    let browser = Browser::start(&site);
    sign_in(&site, &browser, "alice");
    browser.open(&format!("{URL}/jobs/{}", job.id));
    for (state, action) in [("running", "checkpoint"), ("checkpointed", "resume")] {
        browser.await_text(".badge", state);
        browser.on(&format!("[data-call$={action}]"), "it.click()");
    }
    browser.await_text(".badge", "running");
    browser.await_text("#checkpoints", "Checkpoints: 1.");
    alice.sh("touch go");
    browser.await_text(".badge", "completed");
}

#[test]
fn other_sites_change_nothing_and_metrics_and_usage_follow_the_jobs() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "api.listen=10.77.0.1:7410"]);
    let (alice, root) = (site.alice(), site.root());
    let job = alice.submit(&named(Jsdl::sh("sleep 600"), "long", "=cmd"));
    job.running();
    for path in ["/sign-out", &format!("/v1/jobs/{}/cancel", job.id)] {
        let answer = on_socket(&alice, path, &["-X", "POST", "-H", "Origin: http://example.org"]);
        assert!(answer.contains("a page of another site"), "{answer}");
    }
    assert!(
        on_socket(&alice, "/v1/jobs", &["-H", "Host: example.org"])
            .contains("address the master as")
    );
    assert!(on_socket(&alice, "/metrics", &[]).contains("topcluster_held_cores 1\n"));
    job.cancel();
    site.user("bob").submit(&Jsdl::sh("true")).completed();

    let metrics = on_socket(&alice, "/metrics", &[]);
    assert!(metrics.contains(r#"topcluster_jobs_ended_total{state="completed"} 1"#), "{metrics}");
    alerts::assert_the_rules_read_only(&metrics);
    let value = |name: &str| -> u64 {
        let prefix = format!("topcluster_{name} ");
        metrics.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    };
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let started = value("start_timestamp_seconds");
    assert!(started > 0 && (started..=now).contains(&value("scheduler_seen_timestamp_seconds")));
    assert!(value("disk_free_bytes") > 0 && value("failing_hosts") == 0);
    root.write("/run/metrics", metrics);
    assert_eq!(root.sh("promtool check metrics </run/metrics 2>&1"), "");

    let rows = |shell: &Shell, options: &[&str]| {
        let report = shell.topcluster(&[&["usage"], options].concat()).text();
        Vec::from_iter(
            report.lines().skip(1).map(|row| row.rsplitn(10, ',').last().unwrap().to_owned()),
        )
    };
    assert_eq!(rows(&root, &[]), ["alice,'=cmd,1", "bob,,1"]);
    assert_eq!(rows(&alice, &["--since", "2001-01-01"]), ["alice,'=cmd,1"]);
    assert_eq!(rows(&root, &["--until", "2001-01-01"]), [""; 0]);
    assert!(root.json(&["usage"])[0]["core_hours"].as_f64().unwrap() > 0.0);

    assert_eq!(on_socket(&alice, "/readyz", &[]), "ok\n");
    site.kill("host1-agent");
    topcluster_integration_tests::wait_until("the host's loss", || {
        on_socket(&alice, "/readyz", &[]) == "no host is up\n"
    });
    assert_eq!(on_socket(&alice, "/healthz", &[]), "ok\n");
}
