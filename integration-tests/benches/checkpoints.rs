//! A save and a resume beside `virsh save` and `virsh restore` of the same guest, and a resumable
//! job that is never saved beside an ordinary one. `TOPCLUSTER_SAMPLES` sets how often each is timed.

#![cfg(test)]

use serde_json::Value;
use topcluster_integration_tests::{Job, Sandbox, median, other_os};

/// It is on a disk, unlike the sandbox's homes.
const STORAGE: &str = "/var/lib/topcluster-host/saves";
/// About as long as a job takes to get its next allocation. A machine that is itself a VM gives
/// freed memory back meanwhile, and is then slower to fill it.
const PAUSE_SECONDS: u32 = 8;
/// The MiB that a job asks for, and those that it fills with random bytes.
const GUESTS: [(u32, u32); 2] = [(3072, 0), (3072, 1024)];
const WORKLOADS: [(&str, &str); 2] = [
    ("Computing", "perl -e '$sum += $_ * $_ for 1 .. 1e6'"),
    (
        "Writing 50 MiB to the home",
        "dd if=/dev/zero of=~/large bs=1M count=50 status=none; rm ~/large",
    ),
];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn row(name: &str, ours: Vec<f64>, theirs: Vec<f64>) {
    let (ours, theirs) = (median(ours), median(theirs));
    println!("| {name} | {ours:.3} | {theirs:.3} | {:.3} |", ours / theirs);
}

/// Another host would not have the files in its cache. An earlier checkpoint may just be going.
fn uncache() -> String {
    format!("find {STORAGE} -type f -exec dd if={{}} iflag=nocache count=0 status=none \\; || true")
}

/// The seconds of a save and of a resume, and the MiB in between.
fn ours(site: &Sandbox, job: &Job) -> [f64; 3] {
    let saved = site.alice().json(&["checkpoint", &job.id]);
    site.root().sh(&uncache());
    site.alice().json(&["resume", &job.id]);
    let (last, seconds) = (&saved["resumable"]["last"], job.running()["seconds"].take());
    let resume = ["obtain", "deploy", "start"].iter().map(|phase| number(&seconds[phase])).sum();
    [number(&last["seconds"]), resume, number(&last["size_mib"])]
}

/// The same by hand. The agent must be stopped, or it would take the VM for lost.
fn by_hand(site: &Sandbox, domain: &str) -> [f64; 3] {
    let script = format!(
        "TIMEFORMAT=%R; exec 2>&1; time virsh -q save {domain} {STORAGE}/by-hand >/dev/null
        {}; sleep {PAUSE_SECONDS}
        time virsh -q restore {STORAGE}/by-hand >/dev/null; du -m {STORAGE}/by-hand | cut -f 1; rm {STORAGE}/by-hand", uncache()
    );
    let figures = site.root().run(&["bash", "-ec", &script]).text();
    Vec::from_iter(figures.split_whitespace().map(|it| it.parse().unwrap())).try_into().unwrap()
}

fn compare_with_virsh(site: &Sandbox, samples: usize, (given, used): (u32, u32)) {
    let script = format!("head -c {used}M /dev/urandom >/dev/shm/used; echo full; sleep 3600");
    let options = ["--resumable", "--os", other_os(), "--mem", &given.to_string()];
    let job = site.alice().submit_script(&script, &options);
    job.await_output("full");
    let own = Vec::from_iter((0..samples).map(|_| ours(site, &job)));
    let domain = job.status()["nodes"][0]["name"].take();
    let signal =
        |name| site.root().sh(&format!("kill -{name} $(cat /run/sandbox/host1-agent.pid)"));
    signal("STOP");
    let theirs = Vec::from_iter((0..samples).map(|_| by_hand(site, domain.as_str().unwrap())));
    signal("CONT");
    job.cancel();
    job.ended();
    for (index, measure) in ["Save (s)", "Resume (s)", "Size (MiB)"].into_iter().enumerate() {
        let column = |all: &[[f64; 3]]| all.iter().map(|it| it[index]).collect();
        row(&format!("{measure}, {used} of {given} MiB filled"), column(&own), column(&theirs));
    }
}

/// Both jobs stay up and take turns, so that a slow minute of the machine's slows them alike.
fn compare_with_ordinary(site: &Sandbox, samples: usize) {
    let alice = site.alice();
    let script = "TIMEFORMAT=%R; while sleep 0.1; do [ -e $1.work ] || continue
        { time source $1.work; } 2>$1.new; rm $1.work; mv $1.new $1.time; done";
    let jobs = [("resumable", &["--resumable"][..]), ("ordinary", &[])].map(|(name, options)| {
        let job =
            alice.submit_script(script, &[&["--os", other_os()], options, &["--", name]].concat());
        job.running();
        (name, job)
    });
    for (workload, command) in WORKLOADS {
        alice.write("work", command);
        let mut seconds = [Vec::new(), Vec::new()];
        for turn in 0..samples * 6 {
            // In this order neither always follows the other.
            let side = turn.div_ceil(2) % 2;
            let name = jobs[side].0;
            let time = alice.sh(&format!("ln work {name}.work; until [ -e {name}.time ]; do sleep 0.1; done; cat {name}.time; rm {name}.time"));
            seconds[side].push(time.trim().parse().unwrap());
        }
        let [resumable, ordinary] = seconds;
        row(&format!("{workload} (s), never saved"), resumable, ordinary);
    }
    jobs.iter().for_each(|(_, job)| drop(job.cancel()));
}

fn main() {
    let samples = std::env::var("TOPCLUSTER_SAMPLES").map_or(7, |it| it.parse().unwrap());
    let directory = format!("checkpoints.directory={STORAGE}/%u");
    let site = Sandbox::up(&["--hosts", "1", "--set", &directory]);
    site.root().sh(&format!("mkdir -m 1777 {STORAGE}"));
    println!("| Measure | Resumable | Beside it | Ratio |\n|---|---|---|---|");
    GUESTS.into_iter().for_each(|guest| compare_with_virsh(&site, samples, guest));
    compare_with_ordinary(&site, samples);
}
