//! Arrays: one submission, whose members are made as they are needed.
//!
//! Array 7 with three members has the jobs 8, 9 and 10. A member that has been made is a job like
//! any other, and asks for an allocation of its own. When it has run, its allocation may be handed
//! over to the next member, which then needs no placeholder.
//!
//! ```text
//! unmade --> made: waits for its own allocation --> runs there ---------------> ended
//!    |                       |                                                    ^
//!    +-----------------------+--> runs in the allocation of an earlier member ----+
//! ```

mod array;
mod handle;
mod handover;
mod life;
mod members;

pub use array::{Array, ArrayTerms};
pub(crate) use array::{ArrayState, Counterparts, Handle, OpenArray};
