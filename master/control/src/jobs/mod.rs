//! The life of a job.
//!
//! ```text
//!            +--- held, or its array is ---+
//!            v                             |
//! new --> Blocked --> Queued --> Allocated +--> Ended
//!                       ^            |
//!                       +------------+ a fault of the site, or a withdrawn placeholder
//! ```
//!
//! A job that is cancelled while `Blocked` or `Queued` ends at once. An `Allocated` job ends when
//! its allocation has given everything back, or has been handed over to the next member. A rerun takes
//! a job that has ended back to `Blocked`.

mod blockers;
mod blocking;
mod job;
mod life;

pub(crate) use blockers::Blockers;
pub use blockers::Progress;
pub(crate) use job::{Allocated, Earlier, End, Handover, Run, unless_owner};
pub use job::{Job, JobState, Outcome};
