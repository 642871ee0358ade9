//! The hit rate a little ahead: by yesterday's course where that is known, else by the trend.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const SLOT_S: f64 = 900.0;
const SLOTS_A_DAY: u64 = 96;
/// No forecast is more than this many times the present level.
const MAX_GROWTH: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Forecast {
    last: Option<Duration>,
    /// Brown's double smoothing: the rate smoothed, and that smoothed again.
    once: f64,
    twice: f64,
    /// The sum and number of observations, by quarter of an hour, for a little over a day.
    history: BTreeMap<u64, (f64, u32)>,
}

fn slot(time: Duration) -> u64 {
    (time.as_secs_f64() / SLOT_S) as u64
}

impl Forecast {
    /// Smooths over `lead`, which is also how far `peak` looks.
    pub(crate) fn observe(&mut self, now: Duration, rate: f64, lead: Duration) {
        let gap = self.last.replace(now).map(|last| now.saturating_sub(last));
        let weight = match gap.filter(|_| !lead.is_zero()) {
            Some(gap) => 1.0 - (-gap.div_duration_f64(lead)).exp(),
            None => 1.0,
        };
        self.once += weight * (rate - self.once);
        self.twice += weight * (self.once - self.twice);
        let (sum, count) = self.history.entry(slot(now)).or_default();
        (*sum, *count) = (*sum + rate, count.saturating_add(1));
        self.history.retain(|old, _| old + SLOTS_A_DAY + 1 >= slot(now));
    }

    /// The highest rate expected until `lead` from now.
    pub(crate) fn peak(&self, now: Duration, lead: Duration) -> f64 {
        let trend = self.once - self.twice;
        let level = (self.once + trend).max(0.0);
        let yesterday = |slot: u64| {
            let (sum, count) = self.history.get(&slot.checked_sub(SLOTS_A_DAY)?)?;
            Some(sum / f64::from(*count))
        };
        let coming = (slot(now)..=slot(now + lead)).take(SLOTS_A_DAY as usize);
        let rise = coming.filter_map(yesterday).reduce(f64::max).zip(yesterday(slot(now)));
        let by_trend = (level + trend).clamp(0.0, MAX_GROWTH * level);
        rise.map_or(by_trend, |(top, then)| by_trend.max(level + top - then))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAD: Duration = Duration::from_secs(600);

    fn peak_after(minutes: u64, rate: impl Fn(u64) -> f64) -> f64 {
        let at = |minute| Duration::from_secs(60 * minute);
        let mut forecast = Forecast::default();
        (0..=minutes).for_each(|minute| forecast.observe(at(minute), rate(minute), LEAD));
        forecast.peak(at(minutes), LEAD)
    }

    #[test]
    fn a_steady_rate_is_expected_to_stay() {
        assert_eq!(peak_after(100, |_| 40.0), 40.0);
    }

    #[test]
    fn a_steady_rise_is_expected_to_go_on() {
        let peak = peak_after(200, |minute| minute as f64);
        assert!((peak - 210.0).abs() < 1.0, "{peak}");
    }

    #[test]
    fn a_jump_that_came_at_this_time_yesterday_is_expected_again() {
        let office_hours =
            |minute| if (540..1020).contains(&(minute % 1440)) { 900.0 } else { 10.0 };
        assert_eq!(peak_after(535, office_hours), 10.0);
        assert!((peak_after(1440 + 535, office_hours) - 900.0).abs() < 1.0);
    }
}
