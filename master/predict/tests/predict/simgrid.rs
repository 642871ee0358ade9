//! One platform, described to us and to SimGrid's SMPI, for the tests and the benchmarks.

use std::process::Command;

use tempfile::TempDir;
use topcluster_predict::{Network, Share};

use crate::examples::{Example, number_after};

const SITE: &str = r#"
clusters = [{ name = "switch", latency_ms = 0.05, bandwidth_mbit = 1000 }]
hosts = [{ name = "node", count = 64, cpus = 4 }]
[network]
memory_latency_ms = 0.0005
memory_bandwidth_mbit = 40000
eager_bytes = 65536
header_bytes = 16
"#;

/// A route crosses the links of two hosts, so each has half the latency.
const PLATFORM: &str = r#"<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="switch" prefix="node" suffix="" radical="1-64" speed="1Gf" core="4"
           bw="125MBps" lat="25us" sharing_policy="SPLITDUPLEX"
           loopback_bw="5GBps" loopback_lat="0.5us"/>
</platform>
"#;

/// Plain max-min sharing, our threshold for eager messages, and our collectives.
const SETTINGS: [&str; 13] = [
    "network/model:CM02",
    "network/crosstraffic:0",
    "network/TCP-gamma:0",
    "smpi/async-small-thresh:65536",
    "smpi/send-is-detached-thresh:65536",
    "smpi/allreduce:rdb",
    "smpi/alltoall:ring",
    "smpi/bcast:binomial_tree",
    "smpi/reduce:binomial",
    "smpi/simulate-computation:no",
    "smpi/host-speed:1Gf",
    "smpi/display-timing:yes",
    "smpi/wtime:0",
];

pub(crate) fn site() -> Network {
    Network::read(SITE.as_bytes()).unwrap()
}

pub(crate) fn shares(ranks: u32, per_host: u32) -> Vec<Share> {
    let share =
        |host| Share { host: host as usize, processes: per_host.min(ranks - host * per_host) };
    (0..ranks.div_ceil(per_host)).map(share).collect()
}

/// An example's program, built so that its arithmetic takes what its model says.
pub(crate) struct Program {
    example: Example,
    directory: TempDir,
}

impl Program {
    pub(crate) fn build(example: Example) -> Self {
        let directory = TempDir::new().unwrap();
        std::fs::write(directory.path().join("platform.xml"), PLATFORM).unwrap();
        let model = std::fs::read_to_string(example.file("xml")).unwrap();
        let cost = number_after("value=\"", model.split_once("<cost").unwrap().1);
        let mut compiler = Command::new("smpicc");
        compiler.args([&format!("-DCOST={cost:e}"), "-Wno-unused"]);
        example.compile(&mut compiler, directory.path());
        Self { example, directory }
    }

    pub(crate) fn run(&self, shares: &[Share], more_settings: &[&str]) -> String {
        let lines = |it: &Share| format!("node{}\n", it.host + 1).repeat(it.processes as usize);
        let hosts: String = shares.iter().map(lines).collect();
        std::fs::write(self.directory.path().join("hosts"), &hosts).unwrap();
        let mut launcher = Command::new("smpirun");
        launcher.args(["-platform", "platform.xml", "-hostfile", "hosts"]);
        launcher.args(["-np", &hosts.lines().count().to_string()]);
        launcher
            .args(SETTINGS.iter().chain(more_settings).map(|setting| format!("--cfg={setting}")));
        self.example.run(&mut launcher, self.directory.path())
    }
}
