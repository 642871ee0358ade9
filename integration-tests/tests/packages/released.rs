//! A site that runs the released Debian packages is upgraded by the steps of the manual.
//!
//! `$TOPCLUSTER_RELEASED` names the directory with those packages.

use std::process::Command;

use serde_json::Value;
use topcluster_integration_tests::{
    Job, Jsdl, Output, Sandbox, checkout, host_os, other_os, run, wait_until,
};

use super::support::assemble;

const API: &str = "10.77.0.1:7410";

#[test]
#[ignore = "needs TOPCLUSTER_RELEASED"]
fn a_site_of_the_released_packages_is_upgraded_and_nothing_is_lost_or_run_twice() {
    let site = released_site();
    let (alice, root) = (site.alice(), site.root());
    site.add_example_app("greeter/1.0");
    let token = root.json(&["token", "create", "alice"]);
    let pool = || root.json(&["cache"]).as_array().unwrap().len();
    let ended = alice.submit(&noted("ended", "greeter").app("greeter").host("host1"));
    let greeting = ended.result();
    alice.submit(&noted("pooled", "true").in_direct_vm().host("host2")).completed();
    wait_until("the pooled VM", || pool() == 1);

    // A job of the scheduler's own has host2, so placeholders for that host wait through the upgrade.
    let other = alice.sh("sbatch --parsable --exclusive --nodelist host2 --wrap 'sleep 3600'");
    let until_go = "echo started; until [ -e /home/alice/go ]; do sleep 0.2; done; echo ended";
    let running = [noted("metal", until_go), noted("vm", until_go).in_direct_vm()]
        .map(|job| alice.submit(&job.host("host1")));
    let member = noted("member-$N", &format!("[ $N = 1 ] || {{ {until_go}; }}"));
    let sweep = alice.submit_with(&member.host("host1").swept(4), &["--max-running", "1"]);
    running.iter().for_each(|job| job.await_output("started"));
    wait_until("the second member", || alice.sh("cat runs").contains("member-2"));
    let queued = [
        noted("withdrawn", "true").cores(3).host("host1"),
        noted("pending", "greeter").app("greeter").host("host2"),
        noted("pending-vm", "true").in_direct_vm().host("host2"),
        noted("registered", "true").in_vm(host_os()).host("host2"),
    ]
    .map(|job| alice.submit(&job));
    let wide = alice
        .submit_script("#SBATCH --nodes=2\necho wide >>runs; srun hostname | sort >hosts", &[]);
    let endless = alice.submit(&noted("endless", "echo started; sleep 3600").host("host2"));
    let placeholder = |job: &Job| {
        job.reach("its placeholder", |it| it["placeholder"].is_string())["placeholder"].clone()
    };
    placeholder(&queued[0]);
    let waiting =
        Vec::from_iter(queued[1..].iter().chain([&wide, &endless]).map(|it| (it, placeholder(it))));
    let held = alice.submit_with(&noted("held", "true"), &["--hold"]);
    let last = alice.submit_with(&noted("last", "true"), &["--after-ok", &sweep.id]);

    for (node, cause) in [("front", "running at the site"), ("host1", "a job runs on")] {
        let refused = install(&site, node);
        assert!(refused.code != Some(0) && refused.stderr.contains(cause), "{refused:?}");
        assert_eq!(
            root.on(node).sh("dpkg --audit; dpkg-query -Wf '${Version}' topcluster"),
            "0.1.0"
        );
    }

    root.json(&["nodes", "pause"]);
    alice.sh("touch go");
    wait_until("the running jobs to end and the next to be withdrawn", || {
        let nodes = root.json(&["nodes"]);
        nodes.as_array().unwrap().iter().all(|host| host["held_cores"] == 0)
            && root.sh("squeue --noheader --nodelist host1").is_empty()
            && queued[0].status()["placeholder"].is_null()
    });
    let before = summary(&root.json(&["jobs"]));
    root.json(&["backup", "/run/before.tar.zst"]);
    for node in ["front", "host1", "host2"] {
        let configuration = || root.on(node).sh("cat /etc/topcluster/*.toml");
        let edited = configuration();
        install(&site, node).assert_code(0);
        assert_eq!(configuration(), edited);
        wait_until("the master", || root.topcluster(&["nodes"]).code == Some(0));
    }
    site.await_master();
    assert!(site.log("master").contains("converting the store from format 1"));
    assert_eq!(summary(&root.json(&["jobs"])), before);
    wait_until("the release's VMs to retire", || pool() == 0);
    let findings = root.topcluster(&["doctor"]).text();
    assert!(findings.contains("nodes unpause") && !findings.contains("nodes resume"), "{findings}");
    root.json(&["nodes", "unpause"]);

    alice.sh(&format!("scancel {other}"));
    alice.json(&["release", &held.id]);
    endless.await_output("started");
    assert_eq!(endless.cancel()["state"], "cancelled");
    for job in queued.iter().chain([&wide, &sweep, &held, &last]) {
        job.completed();
    }
    for (job, placeholder) in waiting {
        assert_eq!(job.status()["placeholder"], placeholder, "it has lost its place in the queue");
    }
    running.iter().for_each(|job| assert_eq!(job.result(), "started\nended\n"));
    assert_eq!([ended.output(), queued[1].output()], [greeting.as_str(); 2]);

    assert_eq!(alice.sh("cat hosts"), "host1\nhost2\n");

    let secret = token["secret"].as_str().unwrap();
    root.sh("install -m 644 /etc/topcluster/api.crt /run/api.crt");
    alice.write("new.jsdl", noted("new", "true").os(other_os()).to_string());
    site.user("bob").on("host1").sh(&format!(
        "TOPCLUSTER_TOKEN={secret} topcluster --master https://{API} --ca /run/api.crt \
            submit --wait /home/alice/new.jsdl"
    ));
    let expected = "ended endless held last member-1 member-2 member-3 member-4 metal new pending \
        pending-vm pooled registered vm wide withdrawn ";
    assert_eq!(alice.sh("LC_ALL=C sort runs").replace('\n', " "), expected);
    site.assert_nothing_is_left();
}

/// Also puts this build's packages where all nodes see them.
fn released_site() -> Sandbox {
    let site = Sandbox::unstarted();
    let mut up = Command::new(checkout("integration-tests/tests/packages/released-site.sh"));
    up.arg(std::env::var_os("TOPCLUSTER_RELEASED").unwrap()).arg(site.dir());
    up.args(["--host-spec", "cores=3", "--host-spec", "cores=2"]);
    run(up.args(["--set", &format!("api.listen={API}")]), b"").assert_code(0);
    site.await_master();
    let packages = site.dir().join("new");
    run(&mut assemble(&packages), b"").assert_code(0);
    site.root().sh("cp -r /run/sandbox/private/dir/new /run/packages");
    site
}

/// With no one to answer a question, as when an admin does it on all hosts at once.
fn install(site: &Sandbox, node: &str) -> Output {
    let role = if node == "front" { "master" } else { "host" };
    let command = format!(
        "cd /run/packages/new; apt-get install --yes ./topcluster_*.deb ./topcluster-{role}_*.deb >&2"
    );
    site.root().on(node).run(&["sh", "-ec", &command])
}

/// Each run of the job adds its name to alice's `runs`.
fn noted(name: &str, script: &str) -> Jsdl {
    Jsdl::sh(&format!("echo {name} >>/home/alice/runs; {script}"))
}

fn summary(jobs: &Value) -> Vec<String> {
    let keys = "/id /owner /state /exit_code /placeholder /sweep/queued /sweep/completed";
    let line =
        |job: &Value| format!("{:?}", Vec::from_iter(keys.split(' ').map(|it| job.pointer(it))));
    jobs.as_array().unwrap().iter().map(line).collect()
}
