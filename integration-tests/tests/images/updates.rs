//! An image's revisions on their way to hosts, and off them again.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use serde_json::Value;
use topcluster_integration_tests::{Job, Jsdl, Sandbox, Shell, checkout, eventually, wait_until};

const HOSTS: &str = "/var/lib/topcluster-host";
/// The master's images directory. Its usual one has the sandbox's large images.
const ON_MASTER: &str = "/var/lib/topcluster-small-images";
const ON_HOST: &str = "/var/lib/topcluster-images";
const DISKS: &str = "/var/lib/topcluster/disks";
const FAN_OUT: u64 = 2;

fn site(hosts: &str, marks: &[&str]) -> Sandbox {
    let directory = format!("images.directory={ON_MASTER}");
    let site = Sandbox::up(&["--hosts", hosts, "--no-shared-images", "--set", &directory]);
    let script = checkout("integration-tests/tests/images/small-disks.sh");
    let words = [script.to_str().unwrap(), "/var/lib/topcluster-images/debian-13", DISKS];
    site.root().run(&[&words, marks].concat()).assert_code(0);
    site
}

fn revision(day: u32) -> String {
    format!("202501{day:02}T000000000Z")
}

/// Leaves the directory as a build on that day would.
#[track_caller]
fn publish(machine: &Shell, images: &str, mark: &str, day: u32) {
    let revision = revision(day);
    machine.sh(&format!(
        r#"mkdir -p {images}/small; cd {images}/small; cp -r {DISKS}/{mark} {revision}
        (cd {revision}; sha256sum disk.qcow2 vmlinuz initrd >SHA256SUMS)
        sed -E 's/[0-9]{{8}}T[0-9]{{9}}Z/{revision}/; s/^os = .*/os = "small"/; s/"registered"/"direct"/' \
            /var/cache/topcluster/images/debian-13/manifest.toml >next
        mv next manifest.toml"#
    ));
}

fn listed(site: &Sandbox) -> Value {
    site.root().json(&["image", "list"])[0].clone()
}

#[track_caller]
fn await_use(site: &Sandbox, day: u32, hosts: usize) {
    let began = Instant::now();
    wait_until("the hosts to offer the revision", || {
        let image = listed(site);
        image["revision"] == revision(day) && image["hosts"].as_array().unwrap().len() == hosts
    });
    eprintln!("{hosts} hosts offered {} after {:.1?}", revision(day), began.elapsed());
}

/// Where there is anything of the revision, whole or not.
fn places(site: &Sandbox, day: u32) -> Vec<String> {
    let pattern = format!("*{}", revision(day));
    let found = site.root().run(&["find", HOSTS, ON_MASTER, "-name", &pattern]).stdout;
    BTreeSet::from_iter(found.lines().map(String::from)).into_iter().collect()
}

fn job(script: &str) -> Jsdl {
    Jsdl::sh(&format!("cat /etc/mark; {script}")).os("small")
}

#[track_caller]
fn marks(job: &Job) -> String {
    let status = job.completed();
    assert_eq!(status["attempts"], 1, "{status:#}");
    job.output()
}

#[track_caller]
fn mark_on(site: &Sandbox, host: &str) -> String {
    marks(&site.alice().submit(&job("").host(host)))
}

/// The values of a field in the lines of a log that have these words.
fn logged(site: &Sandbox, log: &str, words: &str, field: &str) -> Vec<u64> {
    let log = site.log(log);
    let words = log.lines().filter(|line| line.contains(words)).flat_map(str::split_whitespace);
    words.filter_map(|word| word.strip_prefix(field)?.strip_prefix('=')?.parse().ok()).collect()
}

/// Ends the stream of jobs also if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
#[ignore = "long"]
fn an_image_is_updated_and_rolled_back_on_16_hosts_that_share_no_directory_while_jobs_run() {
    let site = site("16", &["one", "two", "three"]);
    let (root, alice, is_over) = (site.root(), site.alice(), AtomicBool::new(false));
    publish(&root, ON_MASTER, "one", 1);
    await_use(&site, 1, 16);
    // No job of the stream is to wait for the host that goes down.
    root.json(&["nodes", "drain", "host16"]);
    let seen = Mutex::new(Vec::new());
    let await_seen = |mark: &str| {
        wait_until(mark, || seen.lock().unwrap().last().is_some_and(|last| last == mark));
    };
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let mark = marks(&site.user("bob").submit(&job("sleep 2")));
                seen.lock().unwrap().push(mark);
            }
        });
        await_seen("one\n");
        publish(&root.on("host7"), ON_HOST, "two", 2);
        await_use(&site, 2, 16);
        await_seen("two\n");

        // This host is down during the rollback, and that job runs through it.
        site.kill("host16-agent");
        let long =
            job("until [ -e ~/go ]; do sleep 1; done; cat /etc/mark; ls -R /usr/bin >/dev/null");
        let long = alice.submit(&long.host("host12"));
        long.await_output("two");
        assert_eq!(root.json(&["image", "rollback", "small"])["revision"], revision(1));
        await_use(&site, 1, 15);
        await_seen("one\n");
        site.revive("host16-agent");
        await_use(&site, 1, 16);
        root.json(&["nodes", "resume", "host16"]);
        assert_eq!(mark_on(&site, "host16"), "one\n");
        let needed = [
            format!("{HOSTS}/host12/image-copies/small@{}", revision(2)),
            format!("{HOSTS}/host7/images/small/{}", revision(2)),
        ];
        wait_until("the unused copies to go", || places(&site, 2) == needed);
        alice.sh("touch go");
        assert_eq!(marks(&long), "two\ntwo\n");
        wait_until("the revision to go", || places(&site, 2).is_empty());

        publish(&root, ON_MASTER, "three", 3);
        await_use(&site, 3, 16);
        await_seen("three\n");
    });
    let mut seen = seen.into_inner().unwrap();
    eprintln!("{} jobs ran meanwhile", seen.len());
    seen.dedup();
    assert_eq!(seen.concat(), "one\ntwo\none\nthree\n");
    assert_eq!((places(&site, 1).len(), places(&site, 3).len()), (17, 17));

    let logs = (1..=16).map(|host| format!("host{host}-agent")).chain(["master".into()]);
    let loads = logs.filter_map(|log| logged(&site, &log, "sending", "hosts").into_iter().max());
    let loads = Vec::from_iter(loads);
    eprintln!("the most hosts that each source served at once: {loads:?}");
    assert!(loads.len() > 3 && loads.iter().all(|load| *load <= FAN_OUT), "{loads:?}");

    root.json(&["image", "remove", "small"]);
    assert_eq!(listed(&site), Value::Null);
    wait_until("all to go", || places(&site, 1).is_empty() && places(&site, 3).is_empty());
    assert!(alice.try_submit(&job("")).refusal().contains("small"));
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_copy_outlasts_a_killed_agent_and_damage_and_a_revision_that_does_not_boot_is_not_used() {
    let site = site("3", &["one"]);
    let root = site.root();
    // Slow links leave the time to step in.
    let slow = ["host2", "host3"];
    for host in slow {
        root.sh(&format!("tc qdisc add dev {host} root tbf rate 4mbit burst 64k latency 100ms"));
    }
    publish(&root.on("host1"), ON_HOST, "one", 1);
    let partial = |host| format!("{HOSTS}/{host}/image-copies/.partial/small@{}", revision(1));
    wait_until("the copies to get on", || {
        let copies = listed(&site)["revisions"][0]["copies"].clone();
        (0..2).all(|at| copies[at]["copied_mib"].as_u64() >= Some(2))
    });
    assert!(root.topcluster(&["image", "list"]).text().contains("2 copying, at"));
    slow.iter().for_each(|host| site.kill(&format!("{host}-agent")));
    root.sh(&format!("echo damage | dd of={}/disk.qcow2 conv=notrunc", partial("host3")));
    for host in slow {
        root.sh(&format!("tc qdisc del dev {host} root"));
        site.revive(&format!("{host}-agent"));
    }
    await_use(&site, 1, 3);
    let offsets = logged(&site, "host1-agent", "peer=10.77.0.12 file=0", "offset");
    assert!(offsets[0] == 0 && offsets[1..].iter().all(|it| *it >= 2 << 20), "{offsets:?}");
    assert!(offsets.len() > 1 && site.log("master").contains("does not have its digest"));
    root.sh(&format!(
        "for host in host2 host3; do cmp {DISKS}/one/disk.qcow2 {HOSTS}/$host/image-copies/*/disk.qcow2; done"
    ));
    assert_eq!(mark_on(&site, "host3"), "one\n");

    root.sh(&format!("cd {DISKS}; cp -r one blank; rm blank/disk.qcow2; qemu-img create -f qcow2 blank/disk.qcow2 1G"));
    publish(&root, ON_MASTER, "blank", 2);
    let image =
        eventually("the probe", || Some(listed(&site)).filter(|it| it["state"] == "failed"));
    assert_eq!(image["revision"], revision(1));
    let text = root.topcluster(&["image", "list"]).text();
    assert!(text.contains("did not boot") && text.contains("cannot mount the root disk"), "{text}");
    eprintln!("{text}");
    assert_eq!(mark_on(&site, "host3"), "one\n");
    wait_until("its copy to go", || {
        places(&site, 2) == [format!("{ON_MASTER}/small/{}", revision(2))]
    });
    assert!(
        root.topcluster(&["image", "rollback", "small"]).stderr.contains("no earlier revision")
    );
    assert!(root.topcluster(&["image", "remove", "large"]).refusal().contains("no image `large`"));
}

#[test]
#[ignore = "long"]
fn hosts_that_share_a_directory_copy_nothing_and_keep_what_another_rests_on() {
    let site = site("2", &["one", "two"]);
    let (root, alice) = (site.root(), site.alice());
    root.sh(&format!(
        r#"sed -i 's|^images = .*|images = "{ON_MASTER}"|' /etc/topcluster/host?.toml"#
    ));
    for agent in ["host1-agent", "host2-agent"] {
        site.kill(agent);
        site.revive(agent);
    }
    publish(&root, ON_MASTER, "one", 1);
    await_use(&site, 1, 2);
    let long = alice.submit(&job("until [ -e ~/go ]; do sleep 1; done").host("host2"));
    long.await_output("one");
    for day in 2..=4 {
        publish(&root, ON_MASTER, "two", day);
        await_use(&site, day, 2);
    }
    wait_until("the unused revision to go", || places(&site, 2).is_empty());
    assert_eq!([1, 3, 4].map(|day| places(&site, day).len()), [1; 3]);
    alice.sh("touch go");
    assert_eq!(marks(&long), "one\n");
    root.json(&["image", "rollback", "small"]);
    wait_until("both to go", || places(&site, 1).is_empty() && places(&site, 4).is_empty());
    assert!(root.sh(&format!("cat {ON_MASTER}/small/manifest.toml")).contains(&revision(3)));
    let logs = ["master", "host1-agent", "host2-agent"].map(|log| site.log(log));
    assert!(!logs.concat().contains("sending revision"));
}
