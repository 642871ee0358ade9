//! Findings about a site, and the checks that the master and the hosts share.

mod changes;
mod keys;
mod machine;
mod report;
mod storage;

pub use changes::{NeedsRestart, changed_keys};
pub use keys::with_nearest_key;
pub use report::Report;
pub use storage::DiskUse;
