//! Running again what has failed, under the ids that it had.
//!
//! What has ended is only in the driver's archive. So a [`Rerun`] is first gathered from there, away
//! from the master's task, and then given to the master, which opens all of it or nothing.
//!
//! ```text
//! failed job ------------------------------------> Blocked, as its next attempt
//! failed member --> waits in its array, as unmade --> made anew from the document
//! ```
//!
//! The jobs that failed because they depend on these are opened with them, and wait as they did.

mod gather;
mod history;
mod reopen;

pub use gather::Rerun;
pub use history::{ArrayParts, History, NoRerun, Obstacle};
