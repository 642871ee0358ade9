//! The discrete-event simulator.
//!
//! A rank runs until it must wait: for the end of its computation, or for messages. A message
//! waits for its route's latency, and then flows beside the others. Time is counted in whole
//! ticks, so that a state that recurs has exactly the same future; see `periods`.

mod collectives;
mod deadlock;
mod flows;
mod interpreter;
mod loops;
mod mailboxes;
mod messages;
mod periods;
mod process;
mod run;
mod snapshot;
mod state;
mod time;

pub(crate) use run::MAX_PROCESSES;
pub use run::{Share, Simulation, simulate};
pub use state::Options;
