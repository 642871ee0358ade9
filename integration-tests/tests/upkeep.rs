//! What admins change while a site runs, and the record of it.

use serde_json::{Value, json};
use topcluster_integration_tests::{Jsdl, Sandbox, Shell, wait_until};

const COUNT: &str = "for n in $(seq 5000); do echo $n; sleep 0.2; done";

fn edit(root: &Shell, file: &str, script: &str) {
    root.run(&["sed", "-i", script, &format!("/etc/topcluster/{file}.toml")]).assert_code(0);
}

fn pid(root: &Shell, daemon: &str) -> String {
    root.sh(&format!("cat /run/sandbox/{daemon}.pid")).trim().into()
}

#[test]
fn a_reload_changes_all_or_nothing_and_the_audit_log_says_who_did_what() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (root, bob) = (site.root(), site.user("bob"));
    let before = [pid(&root, "master"), pid(&root, "host1-agent")];
    edit(&root, "master", r#"s/^admins = .*/admins = ["bob"]/; s/^name = .*/name = "other"/"#);
    assert!(root.topcluster(&["reload"]).refusal().contains("`name` changes only with a restart"));
    edit(&root, "master", r#"s/^name = .*/name = "sandbox"/; s/^max_vms/max_vm/"#);
    assert!(root.topcluster(&["reload"]).refusal().contains("did you mean `max_vms`"));
    bob.topcluster(&["nodes", "pause"]).assert_code(1);

    edit(&root, "master", "s/^max_vm = 4/max_vms = 4/; $a [jobs]\\nmax_per_user = 1");
    assert_eq!(root.json(&["reload"])["changed"], json!(["admins", "jobs.max_per_user"]));
    bob.json(&["nodes", "drain", "host1", "--reason", "a new disk"]);
    let job = bob.submit(&Jsdl::sh("true"));
    bob.try_submit(&Jsdl::sh("true")).assert_code(1);
    root.sh("printf $(id -u alice) >/proc/self/loginuid; topcluster nodes resume host1");
    job.completed();

    edit(&root, "master", r#"s/^partitions = .*/partitions = ["virtual"]/"#);
    root.sh(&format!("kill -HUP {}", before[0]));
    wait_until("the host to be unlisted", || root.json(&["nodes"])[0]["state"] == "unlisted");
    edit(&root, "host1", r#"s|^preinstalled = .*|preinstalled = ["gcc/12"]|"#);
    root.sh(&format!("kill -HUP {}", before[1]));
    wait_until("its application", || root.json(&["nodes"]).to_string().contains("gcc/12"));
    assert_eq!([pid(&root, "master"), pid(&root, "host1-agent")], before);

    site.restart_master();
    let entries = root.json(&["audit"]);
    let told = |it: &Value| json!([it["admin"], it["action"], it["status"], it["detail"]]);
    let (refused, done) = entries.as_array().unwrap().split_at(2);
    for (entry, cause) in refused.iter().zip(["`name` changes only with a restart", "max_vm"]) {
        assert!(entry["status"] == 422 && entry["detail"].to_string().contains(cause), "{entry}");
    }
    let expected = [
        json!(["root", "POST /v1/reload", 200, "changed: [admins, jobs.max_per_user]"]),
        json!(["bob", "PUT /v1/nodes/host1/drain", 204, "a new disk"]),
        json!(["root", "DELETE /v1/nodes/host1/drain", 204, null]),
        json!([null, "POST /v1/reload", 200, "changed: [scheduler.partitions]"]),
    ];
    assert_eq!(Vec::from_iter(done.iter().map(told)), expected);
    assert_eq!(done[1]["summary"], "Give a host no new jobs");
    assert_eq!(done[3]["summary"], done[0]["summary"]);
    assert!(root.topcluster(&["audit", "--user", "alice"]).text().contains("alice as root"));
}

#[test]
#[ignore = "long"]
fn the_credential_and_the_certificate_are_replaced_while_jobs_run() {
    let site = Sandbox::up(&["--set", "api.listen=0.0.0.0:7410", "--set", "api.munge=true"]);
    let (alice, root) = (site.alice(), site.root());
    // The sandbox's nodes share /etc, and a real site's do not.
    for host in ["host1", "host2"] {
        root.sh(&format!("cp -p /etc/topcluster/agents.pem /etc/topcluster/{host}.pem"));
        edit(&root, host, &format!("s/agents.pem/{host}.pem/"));
        site.kill(&format!("{host}-agent"));
        site.revive(&format!("{host}-agent"));
    }
    let count = Jsdl::sh(COUNT);
    let jobs = [count.clone().host("host1"), count.in_direct_vm().host("host2")];
    let jobs = jobs.map(|job| alice.submit(&job));
    let flow = || {
        for job in &jobs {
            job.await_output(&format!("\n{}\n", job.output().lines().count() + 2));
        }
    };
    let daemons = || ["master", "host1-agent", "host2-agent"].map(|daemon| pid(&root, daemon));
    let copy = |host| root.sh(&format!("cd /etc/topcluster; cp agents.pem {host}.pem"));
    flow();
    let before = daemons();

    assert_eq!(root.json(&["credential", "renew"])["waiting_for"], json!(["host1", "host2"]));
    copy("host1");
    wait_until("host1's new key", || root.json(&["credential"])["waiting_for"] == json!(["host2"]));
    assert!(root.topcluster(&["credential", "retire"]).stderr.contains("shut out"));
    flow();
    root.json(&["credential", "retire", "--force"]);
    wait_until("host2 to be shut out", || root.json(&["nodes"])[1]["state"] == "down");
    copy("host1");
    copy("host2");
    flow();

    let trusting = |file| {
        alice.on("host1").topcluster(&["jobs", "--master", "front:7410", "--ca", file]).code
            == Some(0)
    };
    root.sh("cd /etc/topcluster; cp api.crt /home/old.crt
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3 -subj /CN=front \
            -addext subjectAltName=DNS:front -addext basicConstraints=CA:FALSE -keyout new.key -out /home/new.crt
        cp /home/new.crt api.crt");
    wait_until("the master to see half of it", || {
        assert!(trusting("/home/old.crt"));
        site.log("master").contains("what was read before stays in use")
    });
    root.sh("cd /etc/topcluster; cp new.key api.key");
    wait_until("the new certificate", || trusting("/home/new.crt"));
    assert!(!trusting("/home/old.crt"));
    assert!(root.topcluster(&["doctor"]).stdout.contains("WARN  certificate: expires at"));

    assert_eq!(daemons(), before);
    for job in &jobs {
        assert_eq!(job.cancel()["attempts"], 1);
        assert!(job.output().lines().zip(1..).all(|(line, n)| line == n.to_string()));
    }
}
