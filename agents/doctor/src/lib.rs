//! Findings about a site, and the checks that the master and the hosts share.

mod keys;
mod machine;
mod report;

pub use keys::with_nearest_key;
pub use report::Report;
