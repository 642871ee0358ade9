//! TCP from a VM to one on another host, and to a machine outside, with and without a bridge.
//! The two sandboxes take turns. `TOPCLUSTER_SAMPLES` sets how often.
#![cfg(test)]

use topcluster_integration_tests::{Sandbox, image_of_tree, median, tree_with};

const SCRIPT: &str = r#"#!/bin/sh
#SBATCH -N2 --image oci-archive:iperf.tar -o out
measure() { until iperf3 --time 5 --omit 1 --format m --client $* >/tmp/speed; do sleep 1; done; awk '/receiver/ { print $(NF-2) }' /tmp/speed; }
srun -N1 -n1 -r1 iperf3 --server --one-off >/dev/null &
measure $(tail -n 1 $TOPCLUSTER_HOSTFILE) 2>/dev/null
wait
measure front
measure front --reverse
"#;

fn main() {
    let samples = std::env::var("TOPCLUSTER_SAMPLES").map_or(5, |it| it.parse().unwrap());
    let sites = [&["--no-bridge"][..], &[]].map(Sandbox::up);
    for site in &sites {
        let image = image_of_tree("oci-archive:iperf.tar", "");
        site.root().sh(&format!(
            "cd /home/alice; {}\n{image}; chmod 644 iperf.tar; iperf3 --server --daemon",
            tree_with(&["iperf3"])
        ));
        site.alice().write("job.sh", SCRIPT);
    }
    let mut speeds: [[Vec<f64>; 2]; 3] = Default::default();
    for (side, site) in (0..samples).flat_map(|_| sites.iter().enumerate()) {
        let output = site.alice().sh("sbatch --quiet --wait job.sh; grep -v ^topcluster: out");
        for (line, all) in output.lines().zip(&mut speeds) {
            all[side].push(line.parse().unwrap());
        }
    }
    println!("| TCP | Without a bridge (Mbit/s) | With one | Ratio |\n|---|---|---|---|");
    for (name, all) in
        ["From VM to VM", "To another machine", "From another machine"].into_iter().zip(speeds)
    {
        let [routed, bridged] = all.map(median);
        println!("| {name} | {routed:.0} | {bridged:.0} | {:.2} |", routed / bridged);
    }
}
