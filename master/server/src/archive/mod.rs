//! What the core keeps no copy of: submissions, documents, templates, and the jobs that have ended.
//!
//! All of it blocks.

mod bundles;
mod cache;
mod commit;
mod listing;
mod load;
mod passwords;
mod read;
mod receipts;
mod reruns;
mod retention;
mod scheduler_ids;
mod shares;

pub(crate) use commit::Commit;
pub(crate) use read::Archive;
pub(crate) use reruns::EarlierRun;
