//! Carries out instantiated ADDL on one node. Everything here blocks.

mod archive;
mod download;
mod environment;
mod error;
mod files;
mod ftp;
mod modulefile;
mod process;
mod site;
mod steps;

use std::fs::File;
use std::io;

use topcluster_addl::Package;

pub use download::{DownloadError, authorities, download};
pub use environment::{apply_changes, record_changes};
pub use error::InstallError;
pub use site::{Installed, Site};
pub use steps::run;

/// What the steps need from beyond the node.
pub trait Surroundings {
    /// Writes the package to an empty file. The installer verifies its checksum.
    fn fetch(&mut self, package: &Package, into: &mut File) -> io::Result<()>;
    /// Returns when all of the job's nodes have come as far.
    fn barrier(&mut self) -> io::Result<()>;
    fn log(&mut self, text: &[u8]);
}
