//! Waiting for the scheduler to catch up.

use std::time::{Duration, Instant};

/// Short at first, when the answer is likely to change.
pub(crate) async fn pause(start: Instant) {
    let pause = (start.elapsed() / 10).clamp(Duration::from_millis(40), Duration::from_secs(1));
    tokio::time::sleep(pause).await;
}
