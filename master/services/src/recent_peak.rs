//! Damping for a rate that jumps about.

use std::collections::VecDeque;
use std::time::Duration;

/// The highest value of a recent stretch of time, so that growth is prompt and shrinking is not.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecentPeak {
    /// Times rise and values fall from front to back.
    candidates: VecDeque<(Duration, f64)>,
}

impl RecentPeak {
    pub(crate) fn update(&mut self, now: Duration, value: f64, window: Duration) -> f64 {
        self.candidates.retain(|(at, old)| *old > value && now.saturating_sub(*at) < window);
        self.candidates.push_back((now, value));
        self.candidates.front().map_or(value, |(_, peak)| *peak)
    }
}
