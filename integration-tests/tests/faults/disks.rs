use topcluster_integration_tests::{Jsdl, Sandbox, other_os, wait_until};

use super::support::{gated, site_with};

/// Bob prints more than the master's disk holds.
fn overflow_a_share(site: &Sandbox) {
    let bob = site.user("bob");
    let in_file = Jsdl::sh("seq 200000").posix("<posix:Output>/home/bob/own</posix:Output>");
    for (job, last, file) in [
        (Jsdl::sh("seq 13000000"), 13_000_000, "/home/bob/topcluster-"),
        (Jsdl::sh("seq 200000").os(other_os()), 200_000, "/home/bob/topcluster-"),
        (in_file, 200_000, "/home/bob/own"),
    ] {
        let job = bob.submit(&job);
        job.completed();
        let note = bob.sh(&format!("topcluster logs {} | tail -n 1", job.id));
        let path =
            note.split_once("all of it is in ").expect(&note).1.trim_end_matches([']', '\n']);
        assert!(path.starts_with(file) && job.explanation().contains(path), "{note}");
        bob.sh(&format!("seq {last} | cmp - {path}"));
    }
    bob.write("job.jsdl", Jsdl::sh("chmod u-w ~; seq 200000").to_string());
    let lost = bob.run(&["sh", "-c", "topcluster submit job.jsdl --wait >/dev/null"]);
    lost.assert_code(1);
    assert!(lost.stderr.contains("its stdout is lost from byte"), "{lost:?}");
}

#[test]
fn a_master_with_a_full_disk_refuses_new_jobs_and_loses_no_output() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    site.kill("master");
    root.sh("mount -t tmpfs -o size=96m,mode=700 small /var/lib/topcluster");
    site.revive("master");
    wait_until("the host to join anew", || alice.topcluster(&["nodes"]).stdout.contains(" up "));
    overflow_a_share(&site);
    let job = alice.submit(&gated("job"));
    job.await_output("started");

    root.run(&["sh", "-c", "cat /dev/zero >/var/lib/topcluster/ballast"]).assert_code(1);
    let refusal = alice.try_submit(&Jsdl::sh("true"));
    assert!(refusal.stderr.contains("the master's disk is full"), "{refusal:?}");
    // With not a byte left, the store soon cannot record these, and the master stops rather than lie.
    let drained = root.sh("long=$(printf %0120000d 0)
        for n in $(seq 200); do topcluster nodes drain host1 --reason $n-$long >&2 || break; done
        echo $((n - 1))");
    let drained: u32 = drained.trim().parse().unwrap();
    assert!(drained < 199, "the master has taken more than its journal has room for");
    alice.sh("touch job.go; flock job.runs true");
    root.sh("rm /var/lib/topcluster/ballast");
    site.await_master();
    // The drain that failed may have been stored, and only its audit entry not.
    let nodes = root.json(&["nodes"]).to_string();
    assert!([drained, drained + 1].iter().any(|number| nodes.contains(&format!("{number}-000"))));
    root.json(&["nodes", "resume", "host1"]);
    assert_eq!(
        (job.completed()["attempts"].as_u64(), &*job.output()),
        (Some(1), "started\nended\n")
    );
    alice.submit(&Jsdl::sh("true")).completed();
}

#[test]
fn one_users_jobs_leave_room_in_the_store_for_others() {
    let site = site_with("1", &[]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    site.kill("master");
    root.sh("mount -t tmpfs -o size=256m,mode=700 small /var/lib/topcluster");
    site.revive("master");
    wait_until("the host to join anew", || alice.topcluster(&["nodes"]).stdout.contains(" up "));
    let word = "x".repeat(50_000);
    let options = [&["--array", "1-1000", "--"][..], &[word.as_str(); 10]].concat();
    let array = bob.submit_script("#SBATCH -o /dev/null", &options);
    array.reach("its share", |status| status["detail"].as_str().unwrap().contains("disk"));
    let refusal = bob.topcluster(&["submit", "job.sh"]);
    assert!(refusal.stderr.contains("as much of the master's disk as is left"), "{refusal:?}");
    alice.submit(&Jsdl::sh("true")).completed();
    assert_eq!(array.status()["sweep"]["failed"], 0);

    root.sh("mount -o remount,size=1g /var/lib/topcluster");
    let made = array.status()["sweep"]["completed"].as_u64().unwrap();
    array.reach("more members", |status| status["sweep"]["completed"].as_u64() > Some(made + 20));
}

#[test]
fn a_host_with_a_full_disk_is_set_aside_for_vms_until_an_admin_resumes_it() {
    let site = site_with("1", &["jobs.max_requeues=0"]);
    let (alice, root) = (site.alice(), site.root());
    let state = "/var/lib/topcluster-host/host1";
    site.kill("host1-agent");
    let on_host = root.on("host1");
    on_host.sh(&format!("mount -t tmpfs -o size=16m,mode=711 small {state}"));
    site.revive("host1-agent");
    let nodes = || alice.json(&["nodes"])[0].clone();
    wait_until("the agent's files", || {
        on_host.sh(&format!("find {state} -name '*.tar'")).contains(".tar")
    });
    wait_until("its images", || nodes()["state"] == "up" && nodes()["images"][0].is_object());
    on_host.run(&["sh", "-c", &format!("cat /dev/zero >{state}/ballast")]).assert_code(1);

    let guest = Jsdl::sh("true").in_direct_vm();
    for _ in 0..3 {
        let status = alice.submit(&guest).ended();
        assert!(status["detail"].as_str().unwrap().contains("No space left"), "{status:#}");
    }
    let reason = nodes()["reason"].to_string();
    assert!(
        reason.contains(&format!("{} is set aside", other_os()))
            && reason.contains("No space left"),
        "{reason}"
    );
    let waiting = alice.submit(&guest);
    alice.submit(&Jsdl::sh("true")).completed();
    assert_eq!(waiting.cancel()["nodes"], serde_json::json!([]));
    root.json(&["nodes", "resume", "host1"]);
    assert!(nodes()["reason"].is_null());
    site.assert_nothing_is_left();
}
