//! A standby master takes over. `TOPCLUSTER_TAKEOVERS=N` sets how often.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Sandbox, Shell, eventually, wait_until};

use super::support::{echo_logins, gated};

const BOTH: &str = "--master https://10.77.0.1:7410,https://10.77.0.2:7410 --ca /home/api.crt";
const JOBS_EACH: usize = 2000;
const PAUSE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed,
    /// It still reaches the state directory, and so could renew its lease for ever.
    CutOff,
    /// As if it hung on the state directory. It wakes after the take-over.
    Frozen,
}

fn site() -> Sandbox {
    let options = "--standby --set api.listen=0.0.0.0:7410 --set api.munge=true";
    let site = Sandbox::up(&Vec::from_iter(options.split(' ')));
    site.root().sh("cp /etc/topcluster/api.crt /home/");
    site
}

/// The machines of the active master and of a standby that could take over.
fn roles(site: &Sandbox) -> [String; 2] {
    eventually("an active master and a standby", || {
        let masters = site.root().topcluster(&["masters", "--json"]).stdout;
        let masters: Value = serde_json::from_str(&masters).ok()?;
        let names = [masters["active"].as_str()?, masters["standby"]["name"].as_str()?];
        masters["standby"]["problem"].is_null().then(|| names.map(Into::into))
    })
}

fn daemon(machine: &str) -> &str {
    if machine == "front" { "master" } else { "standby" }
}

/// The front node keeps Slurm and the bridge, so there only the master's ports are cut.
fn cut(site: &Sandbox, machine: &str, is_cut: bool) {
    let (verb, state) = if is_cut { ("add", "nomaster") } else { ("del", "master br0") };
    site.root().sh(&match machine {
        "front" => format!("ip rule {verb} ipproto tcp sport 7410-7411 blackhole"),
        _ => format!("ip link set standby {state}"),
    });
}

/// Submits under one key until that is acknowledged, and gives the job's id.
fn submit(shell: &Shell, name: &str, options: &str) -> Value {
    let command = format!(
        "topcluster {options} submit --json --idempotency-key {name} --wrap \
         'echo {name} >>runs; sleep 1; echo {name}'"
    );
    let answer = || serde_json::from_str::<Value>(&shell.run(&["sh", "-c", &command]).stdout).ok();
    eventually("an acknowledgement", answer)["id"].clone()
}

/// Returns the time until the standby answers with both hosts.
fn take_over(site: &Sandbox, fault: Fault, round: usize) -> Duration {
    let [active, standby] = roles(site);
    let (root, victim) = (site.root(), daemon(&active));
    let pid = root.sh(&format!("cat /run/sandbox/{victim}.pid"));
    let struck = Instant::now();
    match fault {
        Fault::Killed => site.kill(victim),
        Fault::CutOff => cut(site, &active, true),
        Fault::Frozen => drop(root.sh(&format!("kill -STOP {pid}"))),
    }
    let there = root.on(&standby);
    wait_until("the standby to take over", || {
        let ask = |what| there.run(&["timeout", "1", "topcluster", what, "--json"]).stdout;
        ask("masters").contains(&format!(r#""active":"{standby}""#))
            && ask("nodes").matches(r#""state":"up""#).count() == 2
    });
    let took = struck.elapsed();
    match fault {
        Fault::Killed => site.revive(victim),
        Fault::CutOff => cut(site, &active, false),
        // A request that waits on its socket is the first thing that it could answer.
        Fault::Frozen => {
            let answer = root.on(&active).run(&["sh", "-c", &format!(
                "topcluster token create alice --note late{round} & sleep 1; kill -CONT {}; wait $!",
                pid.trim()
            )]);
            assert_eq!(answer.code, Some(1), "{answer:?}");
        }
    }
    wait_until("the old master to end", || root.run(&["kill", "-0", pid.trim()]).code != Some(0));
    assert_eq!(roles(site), [standby, active]);
    took
}

#[test]
#[ignore = "long"]
fn the_standby_takes_over_under_load_and_no_job_is_lost_or_run_twice() {
    let rounds = std::env::var("TOPCLUSTER_TAKEOVERS").map_or(20, |it| it.parse().unwrap());
    let (site, is_over) = (site(), AtomicBool::new(false));
    let alice = site.alice();
    let count = "for n in $(seq 100000); do echo $n; sleep 0.5; done";
    let lasting = [gated("lasting"), Jsdl::sh(count).in_direct_vm()].map(|it| alice.submit(&it));
    lasting.iter().for_each(|job| drop(job.running()));
    let metrics = alice
        .sh("curl -sS --noproxy '*' --unix-socket /run/topcluster/master.sock localhost/metrics");
    assert!(
        crate::dashboard::alerts::OPTIONAL.iter().all(|name| metrics.contains(name)),
        "{metrics}"
    );

    let load = |shell: Shell, door: &str, options: &str| {
        let names = (0..JOBS_EACH).take_while(|_| !is_over.load(SeqCst));
        Vec::from_iter(names.map(|number| {
            std::thread::sleep(PAUSE);
            let name = format!("{door}{number}");
            (submit(&shell, &name, options), name)
        }))
    };
    let jobs = std::thread::scope(|scope| {
        let users = [
            scope.spawn(|| load(alice.clone(), "front", "")),
            scope.spawn(|| load(alice.on("standby"), "standby", "")),
            scope.spawn(|| load(alice.on("host1"), "remote", BOTH)),
        ];
        let faults = [Fault::Killed, Fault::CutOff, Fault::Frozen].into_iter().cycle();
        let strike = || {
            for (round, fault) in faults.take(rounds).enumerate() {
                println!("{fault:?}: {:.1} s", take_over(&site, fault, round).as_secs_f32());
            }
        };
        let struck = scope.spawn(strike).join();
        is_over.store(true, SeqCst);
        struck.unwrap();
        users.map(|user| user.join().unwrap()).concat()
    });

    alice.sh("touch lasting.go");
    assert_eq!(lasting[0].completed()["attempts"], 1);
    assert_eq!(alice.sh("cat lasting.runs"), "run\n");
    assert_eq!(lasting[1].cancel()["attempts"], 1);
    assert!(lasting[1].output().lines().zip(1..).all(|(line, n)| line == n.to_string()));
    for (id, name) in &jobs {
        assert_eq!(alice.job(id).result(), format!("{name}\n"));
    }
    let mut names = Vec::from_iter(jobs.iter().map(|(_, name)| format!("{name}\n")));
    names.sort();
    assert_eq!(alice.sh("LC_ALL=C sort runs"), names.concat());
    assert_eq!(site.root().json(&["token", "list"]), serde_json::json!([]));
    site.assert_nothing_is_left();
    println!("{} jobs ran once each, through {rounds} take-overs", jobs.len() + 2);
}

#[test]
#[ignore = "long"]
fn a_site_gains_a_standby_and_a_restart_hands_over_to_it() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    let earlier = alice.submit(&Jsdl::sh("echo earlier"));
    earlier.completed();
    site.down();
    site.resume(&["--standby"]);
    assert_eq!(earlier.output(), "earlier\n");

    let [active, standby] = roles(&site);
    let stage_in = "<DataStaging><FileName>login</FileName>\
        <Source><URI>http://me:secret@127.0.0.1:8099/</URI></Source></DataStaging>";
    let held = alice.submit_with(&Jsdl::sh("cat login").description(stage_in), &["--hold"]);
    let doctor = root.topcluster(&["doctor"]).stdout;
    assert!(doctor.contains(&format!("ok    standby: {standby} ")), "{doctor}");
    let of_host =
        "/usr/libexec/topcluster/topcluster-host --config /etc/topcluster/host1.toml --doctor";
    let doctor = root.on("host1").run(&["sh", "-c", of_host]).stdout;
    assert!(doctor.contains("ok    master: stands by at"), "{doctor}");

    root.sh(&format!("kill $(cat /run/sandbox/{}.pid)", daemon(&active)));
    wait_until("the two to change places", || roles(&site) == [&*standby, &*active]);
    let mut server = echo_logins(&site, 1);
    alice.json(&["release", &held.id]);
    assert_eq!(held.result(), "Basic bWU6c2VjcmV0");
    server.wait().unwrap();

    site.kill(daemon(&active));
    wait_until("the doctor to miss the standby", || {
        root.on(&standby).topcluster(&["doctor"]).stdout.contains("WARN  standby: none")
    });
}

#[test]
#[ignore = "long"]
fn a_master_that_lacks_the_shared_directory_or_the_new_key_never_serves() {
    let site = Sandbox::up(&["--standby", "--hosts", "1"]);
    let root = site.root();
    assert_eq!(roles(&site), ["front", "standby"]);
    let (there, said) = (root.on("standby"), |text| site.log("standby").contains(text));
    site.kill("standby");
    there.sh("mount -t tmpfs none /var/lib/topcluster");
    site.revive("standby");
    wait_until("its refusal of an empty directory", || said("Mount the shared directory"));
    there.sh("mkdir /var/lib/topcluster/store");
    wait_until("its refusal of another directory", || said("the active master uses another"));

    // From here on, the standby and the host keep a copy with only the old key.
    site.kill("standby");
    there.sh("umount /var/lib/topcluster");
    for node in ["standby", "host1"] {
        root.on(node).sh("cp -a /etc/topcluster /run/topcluster/etc; mount --bind /run/topcluster/etc /etc/topcluster");
    }
    site.revive("standby");
    roles(&site);
    root.json(&["credential", "renew"]);
    root.json(&["credential", "retire", "--force"]);
    wait_until("the standby's problem", || {
        root.json(&["masters"])["standby"]["problem"].is_string()
    });
    assert_eq!(root.json(&["masters"])["term"], 1);
    site.kill("master");
    wait_until("the old key to be refused", || said("of the credential is retired"));
    assert_eq!(there.json(&["nodes"])[0]["state"], "down");
}
