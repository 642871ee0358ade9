//! Simulated time.

pub(super) type Ticks = u64;
pub(super) const TICKS_PER_SECOND: f64 = 1e10;
/// The latest time, about 29 years, which leaves room to add to it without overflow.
pub(super) const HORIZON: Ticks = 1 << 63;

/// At least one tick after `now`, so that time always moves on.
pub(super) fn after(now: Ticks, seconds: f64) -> Ticks {
    now.saturating_add(((seconds * TICKS_PER_SECOND + 0.5) as Ticks).max(1))
}

pub(super) fn seconds(ticks: Ticks) -> f64 {
    ticks as f64 / TICKS_PER_SECOND
}
