//! The files on the master's disk: those sent along with jobs or kept for `fetch`, the packages that
//! templates name, and finished builds.

mod builds;
mod error;
mod eviction;
mod kept;
mod packages;
mod sent;
mod totals;

pub(crate) use builds::{build_path, read_build, write_build};
pub(crate) use error::FileError;
pub(crate) use eviction::{Need, evict, remove_strays};
pub(crate) use kept::Kept;
pub(crate) use packages::{PackageError, Packages, scratch_directory};
pub(crate) use sent::{Sent, prune_uploads};
pub(crate) use totals::Totals;
