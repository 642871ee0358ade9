//! What hosts have measured, and the grouping that is computed from it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_engine::{HostId, Time};
use topcluster_placement::{Latencies, Readings, Topology};

use crate::ProbeSettings;

#[derive(Default)]
pub(crate) struct Measurements {
    pub(crate) readings: BTreeMap<HostId, Readings>,
    /// For each host that is being probed, the pause before its next round.
    pub(super) pauses: FxHashMap<HostId, Duration>,
    /// Absent if hosts have come or gone since it was last needed.
    pub(super) ring: Option<Ring>,
    /// Whether each host was listed at the last grouping, by id.
    pub(super) listed: Vec<bool>,
    /// When the grouping that is being computed was asked for.
    pub(super) grouping_since: Option<Time>,
    pub(super) is_grouping_stale: bool,
    /// No grouping is asked for before this.
    pub(super) next_grouping: Time,
}

/// The hosts that can be measured, in the order of their addresses. Those of a rack tend to lie
/// side by side.
#[derive(Default)]
pub(super) struct Ring {
    pub(super) addresses: Vec<IpAddr>,
    pub(super) hosts: Vec<usize>,
}

pub struct GroupingRequest {
    samples: Vec<(usize, usize, f64)>,
    benchmarks: Vec<Option<f64>>,
    settings: ProbeSettings,
}

impl Measurements {
    pub(super) fn grouping_request(&self, settings: ProbeSettings) -> GroupingRequest {
        let is_listed = |node: usize| self.listed.get(node) == Some(&true);
        let (mut samples, mut benchmarks) = (Vec::new(), vec![None; self.listed.len()]);
        for (host, readings) in self.readings.iter().filter(|(host, _)| is_listed(host.0 as usize))
        {
            let (from, peers) = (host.0 as usize, readings.latencies());
            samples.extend(peers.filter(|(to, _)| is_listed(*to)).map(|(to, ms)| (from, to, ms)));
            benchmarks[from] = readings.benchmark();
        }
        GroupingRequest { samples, benchmarks, settings }
    }
}

impl GroupingRequest {
    pub fn solve(self) -> Topology {
        let latencies = Latencies::new(self.benchmarks.len(), self.samples);
        Topology::new(
            latencies,
            self.benchmarks,
            self.settings.threshold,
            self.settings.group_threshold,
        )
    }
}
