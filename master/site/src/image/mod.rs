//! Builds guest images from Debian's packages, or [imports](import) them.
//!
//! ```text
//! mmdebstrap -> prepare.sh (kernel, initramfs, no identity) -> mke2fs -> qcow2 -> publish
//! ```

mod assemble;
mod import;
mod mom;
mod recipe;
mod store;
mod tool;

use std::io;
use std::path::{Path, PathBuf};

use topcluster_protocol::guest::{AGENT_DISK_SERIAL, AGENT_PATH};

pub use import::{Import, import};
pub use recipe::{DebianRelease, Recipe};
use store::Slot;
pub use topcluster_protocol::guest::{Firmware, ImageManifest};
pub use topcluster_relay::SlurmRelease;

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("{reason}")]
    BadRecipe { reason: String },
    #[error("{} cannot be imported: {cause}", path.display())]
    Unsuitable { path: PathBuf, cause: String },
    #[error("making an image needs root, to own its files")]
    NeedsRoot,
    #[error("cannot run {program}, which the package {package} has: {source}")]
    ToolMissing { program: &'static str, package: &'static str, source: io::Error },
    #[error("{program} failed ({status}):\n{log}")]
    ToolFailed { program: &'static str, status: std::process::ExitStatus, log: String },
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
}

/// Builds a new revision of `images_dir/NAME`. `progress` gets a line as each step begins.
pub fn build(
    recipe: &Recipe,
    images_dir: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest, ImageError> {
    recipe.check()?;
    require_root()?;
    build_in(&Slot::lock(images_dir, &recipe.name, progress)?, recipe, progress)
}

/// Like [`build`], unless the image is there and came from this recipe and this loader.
pub fn ensure(
    recipe: &Recipe,
    images_dir: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest, ImageError> {
    recipe.check()?;
    let fingerprint = assemble::fingerprint(recipe);
    let current = || store::current(&images_dir.join(&recipe.name), &fingerprint);
    if let Some(manifest) = current() {
        return Ok(manifest);
    }
    require_root()?;
    let slot = Slot::lock(images_dir, &recipe.name, progress)?;
    // Whoever held the lock may have built the same thing.
    current().map_or_else(|| build_in(&slot, recipe, progress), Ok)
}

fn build_in(
    slot: &Slot,
    recipe: &Recipe,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest, ImageError> {
    let draft = slot.draft()?;
    let slurmd = assemble::assemble(recipe, &draft.scratch, &draft.files, progress)?;
    let manifest = assemble::manifest(recipe, &draft.revision, slurmd);
    draft.describe(&manifest)?;
    slot.publish(&draft, &assemble::fingerprint(recipe))?;
    Ok(manifest)
}

/// Tells a loader's script where the node agent is.
fn with_agent(script: &str) -> String {
    script.replace("@AGENT_DISK_SERIAL@", AGENT_DISK_SERIAL).replace("@AGENT_PATH@", AGENT_PATH)
}

fn require_root() -> Result<(), ImageError> {
    nix::unistd::geteuid().is_root().then_some(()).ok_or(ImageError::NeedsRoot)
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ImageError {
    move |source| ImageError::File { path: path.into(), source }
}
