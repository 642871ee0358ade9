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
mod mpi;
mod process;
mod releases;
mod sandbox;
mod shell;
mod wait;

pub use connection::Connection;
pub use document::Jsdl;
pub use idle_agent::idle_agent;
pub use mpi::mpi_program;
pub use process::{Output, checkout, programs, run, topcluster};
pub use releases::{example_job, host_os, other_os, other_release};
pub use sandbox::Sandbox;
pub use shell::{Job, Shell};
pub use wait::{PATIENCE, eventually, wait_until};
