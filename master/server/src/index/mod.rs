//! Finding the jobs that match a filter without reading any job. The index is in memory only: a start
//! builds it from the open jobs and from `archive/listing.rs`, and each commit keeps it up to date.
//!
//! ```text
//! everybody, an owner or an array --state--> list --> blocks of ids, in the order of arrival
//!                                                     with their names, and a signature of those
//! ```

mod block;
mod list;
mod lists;
mod signature;

pub(crate) use lists::{Index, Query};
