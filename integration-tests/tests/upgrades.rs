//! Replacing the programs of a site that is running jobs.

use std::path::Path;

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use topcluster_integration_tests::{Jsdl, Sandbox, other_os, wait_until};
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::tls::Credential;
use topcluster_protocol::{VERSION, link};

/// Each becomes another file with other contents, as when a package is upgraded.
const INSTALL: &str = "cd /usr/libexec/topcluster
    for program in topcluster topcluster-host topcluster-node; do
        cp $program new; echo next release >> new; mv new $program
    done";

/// The accelerator is fixed, so that no probe's result for this processor gets into the cache.
const LOSE_A_FEATURE: &str = r#"sed 's/ sse2 / /' /proc/cpuinfo > /tmp/cpuinfo
    mount --bind /tmp/cpuinfo /proc/cpuinfo
    sed -i "s/^accelerator = .*/accelerator = \"$(sed -n 's/.*VMs run with //p' /var/log/host1-agent.log | tail -1)\"/" \
        /etc/topcluster/host1.toml"#;

/// A lost or repeated line shows.
const COUNT: &str = "for n in $(seq 5000); do echo $n; sleep 0.2; done";

/// As a service manager does it.
fn restart(site: &Sandbox, daemon: &str, hosts: usize) {
    let greetings = || site.log("master").matches(" connected").count();
    let before = greetings();
    site.root().sh(&format!("kill $(cat /run/sandbox/{daemon}.pid)"));
    wait_until("the hosts to return", || greetings() >= before + hosts);
}

#[test]
#[ignore = "long"]
fn jobs_run_on_through_a_rolling_upgrade_and_outdated_vms_retire() {
    let site = Sandbox::up(&[]);
    let (alice, root) = (site.alice(), site.root());
    let pool = || root.json(&["cache"]).as_array().unwrap().len();
    alice.submit(&Jsdl::sh("true").in_direct_vm().host("host1")).completed();
    let count = Jsdl::sh(COUNT);
    let jobs = [count.clone().host("host1"), count.in_direct_vm().host("host2")];
    let jobs = jobs.map(|job| alice.submit(&job));
    jobs.iter().for_each(|job| job.await_output("1\n"));
    assert_eq!(pool(), 2);

    root.sh(INSTALL);
    for (daemon, hosts) in [("master", 2), ("host1-agent", 1), ("host2-agent", 1)] {
        restart(&site, daemon, hosts);
        for job in &jobs {
            job.await_output(&format!("\n{}\n", job.output().lines().count() + 2));
        }
    }
    wait_until("the idle VM to retire", || pool() == 1);
    for job in &jobs {
        assert_eq!(job.running()["attempts"], 1);
        job.cancel();
        job.ended();
        let output = job.output();
        assert!(output.lines().zip(1..).all(|(line, n)| line == n.to_string()), "{output}");
    }
    wait_until("the other VM to retire", || pool() == 0);

    root.topcluster(&["cache", "warm", "--os", other_os(), "--host", "host1", "--wait"])
        .assert_code(0);
    restart(&site, "host1-agent", 1);
    assert_eq!(pool(), 1);
    root.on("host1").sh(LOSE_A_FEATURE);
    restart(&site, "host1-agent", 1);
    wait_until("the old processor's VM to retire", || pool() == 0);
    site.assert_nothing_is_left();
}

#[test]
fn an_agent_of_another_protocol_is_told_why_it_is_refused() {
    Sandbox::run_inside(&["--hosts", "1"], || {
        let hello = json!({ "protocol": VERSION + 1, "name": "host1", "unheard_of": true });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let answer = runtime.block_on(async {
            let credential = Credential::load(Path::new("/etc/topcluster/agents.pem")).unwrap();
            let mut master = link(credential.connect("10.77.0.1:7411").await.unwrap());
            master.send(json!({ "hello": hello })).await.unwrap();
            master.next().await.unwrap().unwrap()
        });
        let MasterToHost::Refused { reason } = answer else { panic!("{answer:?}") };
        assert!(reason.contains(&format!("not of protocol {VERSION}")), "{reason}");
    });
}
