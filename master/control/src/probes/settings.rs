//! `[placement]` in master.toml.

use std::num::NonZeroU16;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use topcluster_placement::Threshold;
use topcluster_protocol::survey::MAX_PROBES;

const PROBE_PORT: NonZeroU16 = NonZeroU16::new(7412).unwrap();

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ProbeSettings {
    pub(super) threshold: Threshold,
    #[serde(deserialize_with = "milliseconds")]
    pub(super) group_threshold: Option<f64>,
    /// For each host and interval.
    #[serde(deserialize_with = "probes")]
    pub(super) probes: usize,
    pub(super) probe_port: NonZeroU16,
    #[serde(with = "humantime_serde")]
    pub(super) interval: Duration,
    #[serde(with = "humantime_serde")]
    pub(super) max_age: Duration,
    #[serde(with = "humantime_serde")]
    pub group_wait: Duration,
}

impl Default for ProbeSettings {
    fn default() -> Self {
        Self {
            threshold: Threshold::Gap,
            group_threshold: None,
            probes: 8,
            probe_port: PROBE_PORT,
            interval: Duration::from_secs(600),
            max_age: Duration::from_secs(24 * 3600),
            group_wait: topcluster_engine::Config::default().group_wait,
        }
    }
}

fn milliseconds<'de, D: Deserializer<'de>>(value: D) -> Result<Option<f64>, D::Error> {
    match Threshold::deserialize(value) {
        Ok(Threshold::Fixed(latency)) => Ok(Some(latency)),
        _ => Err(de::Error::custom("the group threshold is a number of milliseconds")),
    }
}

fn probes<'de, D: Deserializer<'de>>(value: D) -> Result<usize, D::Error> {
    let count = Some(usize::deserialize(value)?).filter(|count| *count <= MAX_PROBES);
    count.ok_or_else(|| de::Error::custom(format!("a host makes at most {MAX_PROBES} probes")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_a_number_or_a_word() {
        let threshold = |text| toml::from_str::<ProbeSettings>(text).unwrap().threshold;
        assert_eq!(threshold("threshold = 2"), Threshold::Fixed(2.0));
        assert_eq!(threshold("threshold = '0.5 ms'"), Threshold::Fixed(0.5));
        assert_eq!(threshold("threshold = 'median'"), Threshold::Median);
    }

    #[test]
    fn a_value_out_of_range_is_refused_with_its_cause() {
        for (text, cause) in [
            ("threshold = -1.0", "a threshold is a number of milliseconds"),
            ("threshold = nan", "a threshold is a number of milliseconds"),
            ("group_threshold = 'mean'", "the group threshold is a number"),
            ("probes = 65", "at most 64 probes"),
        ] {
            let error = toml::from_str::<ProbeSettings>(text).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
