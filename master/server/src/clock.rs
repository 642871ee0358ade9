//! The wall clock, as the core counts time.

use std::time::SystemTime;

use topcluster_engine::Time;

pub(crate) fn now() -> Time {
    Time::after_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
