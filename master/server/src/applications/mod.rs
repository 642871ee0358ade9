//! The application repository: templates in the store, packages and builds on disk.

mod builds;
mod failure;
mod packages;
mod repository;
mod together;

pub(crate) use builds::{build_path, read_build, write_build};
pub(crate) use packages::{PackageError, Packages, scratch_directory};
pub(crate) use repository::{Pinned, Repository, RepositoryError, Resolved, addl_platform};
