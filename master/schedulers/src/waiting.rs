//! Waiting for the scheduler to catch up.

use std::time::{Duration, Instant};

/// Sleeps between two polls. The pause is short at first, when a change is most likely.
pub(crate) async fn pause(start: Instant) {
    let pause = (start.elapsed() / 10).clamp(Duration::from_millis(40), Duration::from_secs(1));
    tokio::time::sleep(pause).await;
}
