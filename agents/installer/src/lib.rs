//! Carries out instantiated ADDL on one node. Everything here blocks.

mod archive;
mod environment;
mod error;
mod files;
mod lock;
mod process;
mod root;
mod steps;

pub use environment::{apply_changes, record_changes};
pub use error::{InstallError, StepError};
pub use root::InstallRoot;
pub use steps::{Surroundings, run};
