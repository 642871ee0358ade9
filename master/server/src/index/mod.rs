//! Finding the jobs that match a filter without reading any job. The index is in memory only: a start
//! builds it from the open jobs and from `archive/listing.rs`, and each commit keeps it up to date.
//!
//! ```text
//! everybody, an owner or an array --state--> list --> blocks of ids, in the order of arrival
//!                                                     with their names, and a signature of those
//! ```
//!
//! The same is kept again for the jobs of each stack of applications. A site has few stacks, so a
//! job has one more entry however many applications it requires.

mod block;
mod list;
mod lists;
mod signature;

pub(crate) use lists::{Index, Query};
