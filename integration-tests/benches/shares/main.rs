//! A shared directory's throughput, beside that of the guest's own disk.
//!
//! With `--alternatives` it measures virtiofs and SFTP instead, in a guest of the same image and
//! size that is started by hand. That needs Debian's `sshfs` and `openssh-sftp-server`.
#![cfg(test)]

use std::collections::BTreeMap;

use topcluster_integration_tests::{Jsdl, Sandbox};

const WORKLOAD: &str = include_str!("workload.sh");
const OWN_DISK: &str = "/tmp";
const STEPS: [(&str, f64, &str); 3] =
    [("write", 512.0, "MiB/s"), ("read", 512.0, "MiB/s"), ("create", 1000.0, "files/s")];

fn main() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let samples = std::env::var("TOPCLUSTER_SAMPLES").map_or(3_usize, |text| text.parse().unwrap());
    alice.write("workload.sh", format!("samples={samples}\n{WORKLOAD}"));
    let output = if std::env::args().any(|argument| argument == "--alternatives") {
        let in_guest = include_str!("alternatives-guest.sh");
        alice.write("topcluster-node", in_guest);
        site.root().sh(include_str!("alternatives-host.sh"))
    } else {
        let job = Jsdl::sh(&format!("sh ~/workload.sh {OWN_DISK} ~"));
        alice.submit(&job.in_registered_vm()).result()
    };
    let mut seconds = BTreeMap::<_, Vec<f64>>::new();
    for line in output.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [time, step, directory] if time.ends_with("e-9") => {
                seconds.entry((directory, step)).or_default().push(time.parse().unwrap());
            }
            _ => eprintln!("{line}"),
        }
    }
    seconds.values_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("| Directory | Step | Median | Of the own disk's |\n|---|---|---|---|");
    for ((directory, step), times) in &seconds {
        let (_, amount, unit) = STEPS.iter().find(|(name, ..)| name == step).unwrap();
        let (time, own) = (times[samples / 2], seconds[&(OWN_DISK, *step)][samples / 2]);
        println!("| {directory} | {step} | {:.0} {unit} | {:.2} |", amount / time, own / time);
    }
}
