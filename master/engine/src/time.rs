//! The time that a driver gives the engine: the wall clock, or a replay's.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Microseconds since the driver's epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    pub fn after_epoch(span: Duration) -> Self {
        Self(0) + span
    }

    pub fn earlier_by(self, span: Duration) -> Self {
        Self::after_epoch(self.since_epoch().saturating_sub(span))
    }

    pub fn since_epoch(self) -> Duration {
        Duration::from_micros(self.0)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        let whole = span.as_secs().saturating_mul(1_000_000);
        Self(self.0.saturating_add(whole).saturating_add(span.subsec_micros().into()))
    }
}

/// Zero if the clock was set back in between.
impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}
