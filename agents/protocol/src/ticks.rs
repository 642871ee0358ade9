//! The timer for pings, heartbeats and periodic reports.

use tokio::time::{Duration, Instant, Interval, MissedTickBehavior, interval_at};

/// Ticks first after one period, and does not catch up after a pause.
pub fn ticks(period: Duration) -> Interval {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
