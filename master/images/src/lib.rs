//! Builds guest images from Debian's packages, or [imports](import) them.
//!
//! ```text
//! mmdebstrap -> prepare.sh (kernel, initramfs, no identity) -> mke2fs -> qcow2 -> publish
//! ```

mod build;
mod error;
mod import;
mod loader;
mod mom;
mod recipe;
mod store;
mod tool;

pub use build::{build, ensure};
pub use error::{ImageError, RecipeError, Unsuitable};
pub use import::{Import, import};
pub use recipe::{DebianRelease, Properties, Recipe};
pub use topcluster_machine::SlurmRelease;
pub use topcluster_protocol::guest::{Firmware, ImageManifest};
