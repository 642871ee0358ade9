//! What one host has measured: smoothed, bounded, and forgotten with age.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A reading is the median of this many samples, so that two bad ones in a row do not move it.
const SAMPLES_KEPT: usize = 5;
/// Beyond this many peers, the one that was measured longest ago is dropped.
const MAX_PEERS: usize = 64;

/// Times are seconds since any fixed epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    latencies: BTreeMap<usize, Series>,
    benchmark: Series,
}

/// Times and values, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Series(Vec<(u64, f64)>);

impl Readings {
    pub fn add_latency(&mut self, now: u64, peer: usize, latency: f64) {
        self.latencies.entry(peer).or_default().add(now, latency);
        if self.latencies.len() > MAX_PEERS {
            let others = self.latencies.iter().filter(|(other, _)| **other != peer);
            let stalest = others.min_by_key(|(_, series)| series.latest()).map(|(other, _)| *other);
            self.latencies.retain(|other, _| Some(*other) != stalest);
        }
    }

    pub fn add_benchmark(&mut self, now: u64, time: f64) {
        self.benchmark.add(now, time);
    }

    /// Returns whether any sample was dropped.
    pub fn forget_before(&mut self, time: u64) -> bool {
        let mut forgot = self.benchmark.forget_before(time);
        self.latencies.retain(|_, series| {
            forgot |= series.forget_before(time);
            !series.0.is_empty()
        });
        forgot
    }

    /// Each peer with its smoothed latency.
    pub fn latencies(&self) -> impl Iterator<Item = (usize, f64)> {
        self.latencies.iter().filter_map(|(peer, series)| Some((*peer, series.median()?)))
    }

    pub fn benchmark(&self) -> Option<f64> {
        self.benchmark.median()
    }

    /// Whether there are too few benchmark times to outvote a bad one, or none since `since`.
    pub fn needs_benchmark(&self, since: u64) -> bool {
        self.benchmark.0.len() < 3 || self.benchmark.latest() < Some(since)
    }
}

impl Series {
    fn add(&mut self, now: u64, value: f64) {
        self.0.drain(..self.0.len().saturating_sub(SAMPLES_KEPT - 1));
        self.0.push((now, value));
    }

    fn latest(&self) -> Option<u64> {
        self.0.last().map(|sample| sample.0)
    }

    fn forget_before(&mut self, time: u64) -> bool {
        let before = self.0.len();
        self.0.retain(|sample| sample.0 >= time);
        self.0.len() < before
    }

    /// Takes the lower of two middle values, since a disturbance only ever adds time.
    fn median(&self) -> Option<f64> {
        let mut values = self.0.iter().map(|sample| sample.1).sorted_by(f64::total_cmp);
        values.nth(self.0.len().saturating_sub(1) / 2)
    }
}
