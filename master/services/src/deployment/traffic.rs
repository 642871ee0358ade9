//! The hit rate to plan for: the highest that was read or forecast lately, unless one is pinned.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::JobId;

use super::views::{RateSource, TrafficStatus};
use crate::forecast::Forecast;
use crate::plan::rounded;
use crate::recent_peak::RecentPeak;
use crate::service::Service;
use crate::values::{HitRate, ValueError};

/// The forecast's history is stored at least this often.
const STORE_INTERVAL: Duration = Duration::from_secs(900);

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadingError {
    /// The node could not read the URL, and reported this reason.
    #[error("{0}")]
    Reported(String),
    #[error(transparent)]
    Invalid(ValueError),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Traffic {
    pub(super) pinned: Option<HitRate>,
    /// The last expected rate stays in use while the URL cannot be read.
    expected: Option<f64>,
    forecast: Forecast,
    stored: Duration,
    #[serde(skip)]
    recent: RecentPeak,
    /// The latest reading from each node that reads the URL.
    #[serde(skip)]
    pub(super) readings: BTreeMap<JobId, (Duration, Result<HitRate, ReadingError>)>,
}

impl Traffic {
    pub(super) fn resume(&mut self, now: Duration, service: &Service) {
        self.expected = self.expected.map(|rate| self.peak(now, rate, service));
    }

    /// Returns whether the forecast is due to be stored.
    pub(super) fn advance(&mut self, now: Duration, service: &Service) -> bool {
        self.readings.retain(|_, (at, _)| now.saturating_sub(*at) <= service.report_timeout());
        let Some(rate) = self.observed() else { return false };
        let lead = service.nodes.lead_time;
        self.forecast.observe(now, rate, lead);
        self.expected = Some(self.peak(now, self.forecast.peak(now, lead).max(rate), service));
        let is_time = now >= self.stored + STORE_INTERVAL;
        if is_time {
            self.stored = now;
        }
        is_time
    }

    fn peak(&mut self, now: Duration, rate: f64, service: &Service) -> f64 {
        self.recent.update(now, rate, service.nodes.shrink_after)
    }

    fn observed(&self) -> Option<f64> {
        let good = self.readings.values().filter_map(|(at, rate)| Some((at, rate.as_ref().ok()?)));
        good.max_by_key(|(at, _)| *at).map(|(_, rate)| rate.per_second())
    }

    pub(super) fn failure(&self) -> Option<&ReadingError> {
        let mut failures = self.readings.values().filter_map(|(_, rate)| rate.as_ref().err());
        failures.next().filter(|_| self.observed().is_none())
    }

    /// The file's own rate is a floor under what is read.
    pub(super) fn status(&self, service: &Service) -> TrafficStatus {
        let floor = service.traffic.hit_rate.per_second();
        let (source, planned) = match (self.pinned, &service.traffic.url) {
            (Some(rate), _) => (RateSource::Scale, rate.per_second()),
            (None, Some(_)) => (RateSource::Url, self.expected.unwrap_or(0.0).max(floor)),
            (None, None) => (RateSource::File, floor),
        };
        TrafficStatus { source, observed: self.observed().map(rounded), planned: rounded(planned) }
    }
}
