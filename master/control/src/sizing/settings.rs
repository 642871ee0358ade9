//! `[prediction]` in master.toml.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct PredictionSettings {
    /// For each job.
    #[serde(with = "humantime_serde")]
    pub(super) budget: Duration,
    pub(super) bandwidth_mbit: Option<Positive>,
    /// One way, within a latency group. It replaces the measured one.
    pub(super) latency_ms: Option<Positive>,
    pub(super) vm_slowdown: Option<Positive>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Positive(pub(super) f64);

impl Default for PredictionSettings {
    fn default() -> Self {
        let budget = Duration::from_secs(10);
        Self { budget, bandwidth_mbit: None, latency_ms: None, vm_slowdown: None }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it must be a number from 0.000001 to 1e9")]
pub(super) struct OutOfRange;

impl TryFrom<f64> for Positive {
    type Error = OutOfRange;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        let is_sane = (1e-6..=1e9).contains(&value);
        is_sane.then_some(Self(value)).ok_or(OutOfRange)
    }
}
