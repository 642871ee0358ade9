//! Jobs that go straight to `sbatch`.

use std::process::Child;
use std::time::Duration;

use crate::stopwatch::{Stopwatch, as_alice};

pub(crate) fn sbatch(option: &str, script: &str) -> Child {
    as_alice(&["sbatch", option, "--mem=512", "--output=/home/alice/out", "--wrap", script])
}

/// The time until the job's first command runs.
pub(crate) fn time_to_start(stopwatch: &Stopwatch, option: &str, busybox: &str) -> Duration {
    let lap = stopwatch.start();
    let sbatch = sbatch(option, &stopwatch.payload(busybox).join(" "));
    let _payload = stopwatch.await_payload();
    let time = lap.stop();
    sbatch.wait_with_output().unwrap();
    time
}
