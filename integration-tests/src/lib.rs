//! What the tests and benchmarks share: sandboxes, and the commands that users type in them.
//!
//! They need root, and the programs that `scripts/build` makes.
#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a failure fails the test"
)]

mod connection;
mod document;
mod idle_agent;
mod job;
mod mpi;
mod process;
mod releases;
mod sandbox;
mod shell;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use connection::Connection;
pub use document::Jsdl;
pub use idle_agent::idle_agent;
pub use job::Job;
pub use mpi::mpi_program;
pub use process::{Output, programs, run, topcluster};
pub use releases::{example_job, host_os, other_os, other_release};
pub use sandbox::Sandbox;
pub use shell::Shell;

/// Far longer than anything takes, even under emulation on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(360);

/// A path from the top of the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(30), Duration::from_millis(500)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
