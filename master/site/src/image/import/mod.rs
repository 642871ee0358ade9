//! Imports a stock cloud image by editing a copy. The original is only read.
//!
//! ```text
//! raw copy -> find the root -> add the loader -> grow -> qcow2 -> probe boot -> publish
//! ```

mod partitions;
mod system;
mod volume;

use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::Value;
use topcluster_model::RunMode;
use topcluster_protocol::guest::{Boot, Firmware, ImageManifest};

use self::partitions::Table;
use super::recipe::{check_name, check_terms};
use super::store::{DISK, Draft, Slot, seal};
use super::tool::{PATH, QEMU_IMG, Tool};
use super::{ImageError, at, require_root};

const HOST_AGENT: Tool = Tool { program: "topcluster-host", package: "topcluster" };

#[derive(Clone, Debug)]
pub struct Import {
    pub source: PathBuf,
    pub name: String,
    /// By which jobs ask for it. The default is from its os-release.
    pub os: Option<String>,
    /// The default is BIOS if the disk has a bootloader for it.
    pub firmware: Option<Firmware>,
    pub shared: bool,
    pub groups: Vec<String>,
    /// A smaller disk is grown to this.
    pub size_gib: u32,
    /// Of the host agent that makes the probe boot.
    pub host_config: PathBuf,
}

/// Why an image is of no use, or what else went wrong.
enum Fault {
    Unsuitable(String),
    Other(ImageError),
}

impl From<ImageError> for Fault {
    fn from(error: ImageError) -> Self {
        Self::Other(error)
    }
}

/// Makes a new revision of `images_dir/NAME`, unless the result fails to boot.
pub fn import(
    import: &Import,
    images_dir: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest, ImageError> {
    check_terms(&import.name, import.size_gib, &import.groups)?;
    import.os.iter().try_for_each(|os| check_name(os, "a system (`--os`)"))?;
    require_root()?;
    let explain = |fault| match fault {
        Fault::Unsuitable(cause) => ImageError::Unsuitable { path: import.source.clone(), cause },
        Fault::Other(error) => error,
    };
    let source = import.source.canonicalize();
    let source = source.map_err(|error| explain(Fault::Unsuitable(error.to_string())))?;
    let format = format_of(&source).map_err(explain)?;
    if !import.host_config.exists() {
        let config = import.host_config.display();
        let reason = format!("there is no {config}: import on a host, which makes the probe boot");
        return Err(ImageError::BadRecipe { reason });
    }

    let slot = Slot::lock(images_dir, &import.name, progress)?;
    let draft = slot.draft()?;
    let copy = draft.scratch.join("disk.raw");
    progress("copying the disk");
    convert((&source, format), (&copy, "raw"))?;
    let manifest = adapt(import, &copy, &draft, progress).map_err(explain)?;
    progress("writing the disk");
    convert((&copy, "raw"), (&draft.files.join(DISK), "qcow2"))?;
    seal(&draft.files.join(DISK))?;
    draft.describe(&manifest)?;
    progress("booting it");
    progress(&probe(&import.host_config, &draft.image)?);
    slot.publish(&draft, "imported")?;
    Ok(manifest)
}

/// A disk that names other files would bring this machine's into every guest.
fn format_of(source: &Path) -> Result<&'static str, Fault> {
    let report = QEMU_IMG.output(|command| command.args(["info", "--output=json"]).arg(source));
    let report: Value =
        serde_json::from_str(&report.map_err(Fault::blame_image)?).unwrap_or_default();
    let other_files = ["/backing-filename", "/format-specific/data/data-file"];
    if let Some(file) = other_files.into_iter().find_map(|key| report.pointer(key)) {
        return Err(Fault::Unsuitable(format!(
            "it rests on the file {file}; if you trust both, join them with `qemu-img convert`"
        )));
    }
    let found = &report["format"];
    ["qcow2", "raw"].into_iter().find(|format| found == format).ok_or_else(|| {
        Fault::Unsuitable(format!("its format is {found}; make it qcow2 with `qemu-img convert`"))
    })
}

fn convert(from: (&Path, &str), to: (&Path, &str)) -> Result<String, ImageError> {
    QEMU_IMG
        .output(|command| command.args(["convert", "-f", from.1, "-O", to.1]).args([from.0, to.0]))
}

fn adapt(
    import: &Import,
    copy: &Path,
    draft: &Draft,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest, Fault> {
    let table = Table::read(copy)?;
    let firmware = import.firmware.map_or_else(|| table.firmware(), Ok)?;
    progress("installing the loader");
    let (root, os) = volume::adapt_root(copy, &table.partitions, &draft.scratch)?;
    let bytes = u64::from(import.size_gib) << 30;
    let file = File::options().write(true).open(copy).map_err(at(copy))?;
    if file.metadata().map_err(at(copy))?.len() < bytes {
        progress(&format!("growing the disk to {} GiB", import.size_gib));
        file.set_len(bytes).map_err(at(copy))?;
        volume::fill(copy, &table.grow(root, copy, &draft.scratch)?, &draft.scratch)?;
    }
    Ok(ImageManifest {
        format: ImageManifest::FORMAT,
        os: import.os.clone().unwrap_or(os),
        revision: draft.revision.clone(),
        mode: RunMode::Direct,
        slurmd: None,
        shared: import.shared,
        groups: import.groups.clone(),
        disk: Path::new(&draft.revision).join(DISK),
        boot: Boot::Disk { firmware },
    })
}

/// The host agent is looked for beside this program first.
fn probe(config: &Path, image: &Path) -> Result<String, ImageError> {
    let beside = std::env::current_exe().unwrap_or_default().with_file_name("");
    let path = format!("{}:/usr/libexec/topcluster:{PATH}", beside.display());
    HOST_AGENT.output(|command| {
        command.env("PATH", path).arg("--config").arg(config).arg("--probe").arg(image)
    })
}

impl Fault {
    /// For a tool that fails only if the image is at fault.
    fn blame_image(error: ImageError) -> Self {
        match error {
            ImageError::ToolFailed { log, .. } => Self::Unsuitable(log),
            error => Self::Other(error),
        }
    }
}
