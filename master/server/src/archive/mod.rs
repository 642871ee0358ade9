//! What the core keeps no copy of: submissions, documents, templates, and the jobs that have ended.
//!
//! All of it blocks.

mod commit;
mod load;
mod passwords;
mod read;
mod receipts;
mod retention;
mod shares;

pub(crate) use commit::Commit;
pub(crate) use read::Archive;
