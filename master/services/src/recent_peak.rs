//! Damping for a rate that jumps about.

use std::collections::VecDeque;
use std::time::Duration;

/// The highest value of a recent stretch of time, so that growth is prompt and shrinking is not.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecentPeak<T> {
    /// Ever later and ever lower.
    candidates: VecDeque<(Duration, T)>,
}

impl<T: Copy + PartialOrd> RecentPeak<T> {
    pub(crate) fn update(&mut self, now: Duration, value: T, window: Duration) -> T {
        self.candidates.retain(|(at, old)| *old > value && now.saturating_sub(*at) < window);
        self.candidates.push_back((now, value));
        self.candidates.front().map_or(value, |(_, peak)| *peak)
    }
}
