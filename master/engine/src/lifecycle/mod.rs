//! The life of an allocation.
//!
//! ```text
//! request -> Pending -> Preparing -> Joining -> Launching -> Running
//!               |           |           |           |           |
//!               +-----------+-----+-----+-----------+-----------+
//!                                 v  exit, checkpoint, cancellation or failure
//!            Releasing: Finishing -> Unregistering -> Shelving -> Dismissing -> ended
//! ```
//!
//! Entering a state sends its orders and counts them in `Allocation::awaited`. Each answer, or the
//! loss of whoever owed it, counts one down, and at zero the next state is entered. A state with
//! nothing to do, such as `Joining` on `direct` nodes, is passed at once. Every allocation ends by
//! the same four stages, whatever it had reached, so things are given back on one path only.

mod adoption;
mod advance;
mod bind;
mod checkpoint;
mod deploy;
mod health;
mod inner_job;
mod launch;
mod obtain;
mod own_image;
mod placeholder;
mod poll;
mod reconcile;
mod release;
mod requests;
mod resumption;
mod reuse;
mod verdict;

pub use adoption::UnfitHost;
pub use obtain::OUT_OF_MEMORY;
