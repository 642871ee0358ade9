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
use self::system::System;
use super::error::{ImageError, ImportError, RecipeError, Result, Unsuitable, at, require_root};
use super::recipe::{Properties, check_name};
use super::store::{BuildLock, DISK, Draft, seal};
use super::tool::{PATH, QEMU_IMG, Tool};

const HOST_AGENT: Tool = Tool { program: "topcluster-host", package: "topcluster-host" };

#[derive(Clone, Debug)]
pub struct Import {
    pub source: PathBuf,
    pub properties: Properties,
    /// The system's name, by which jobs ask for the image. The default comes from its os-release.
    pub os: Option<String>,
    /// The default is BIOS if the disk has a bootloader for it.
    pub firmware: Option<Firmware>,
    /// The configuration of the host agent that makes the probe boot.
    pub host_config: PathBuf,
}

/// Makes a new revision of `images_dir/NAME`, unless the result fails to boot.
pub fn import(
    import: &Import,
    images_dir: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest> {
    import.properties.check()?;
    import.os.iter().try_for_each(|os| check_name(os, "a system (`--os`)"))?;
    require_root()?;
    let explain = |error| match error {
        ImportError::Unsuitable(cause) => {
            ImageError::Unsuitable { path: import.source.clone(), cause }
        }
        ImportError::Image(error) => error,
    };
    let source = import.source.canonicalize();
    let source = source.map_err(|error| explain(Unsuitable::Unreadable(error).into()))?;
    let format = format_of(&source).map_err(explain)?;
    if !import.host_config.exists() {
        return Err(RecipeError::NotOnAHost(import.host_config.clone()).into());
    }

    let lock = BuildLock::acquire(images_dir, &import.properties.name, progress)?;
    let draft = lock.draft()?;
    let copy = draft.scratch.join("disk.raw");
    progress("copying the disk");
    convert((&source, format), (&copy, "raw"))?;
    let manifest = adapt(import, &copy, &draft, progress).map_err(explain)?;
    progress("writing the disk");
    convert((&copy, "raw"), (&draft.files.join(DISK), "qcow2"))?;
    seal(&draft.files.join(DISK))?;
    draft.write_manifest(&manifest)?;
    progress("booting it");
    progress(&probe(&import.host_config, &draft.image)?);
    lock.publish(&draft, "imported")?;
    Ok(manifest)
}

/// Refuses a disk that refers to other files, which would bring this machine's files into every
/// guest.
fn format_of(source: &Path) -> Result<&'static str, ImportError> {
    let report = QEMU_IMG.output(|command| command.args(["info", "--output=json"]).arg(source));
    if let Err(ImageError::ToolFailed { log, .. }) = report {
        return Err(Unsuitable::RefusedByQemu { stderr: log }.into());
    }
    let report: Value = serde_json::from_str(&report?).unwrap_or_default();
    let other_files = ["/backing-filename", "/format-specific/data/data-file"];
    if let Some(file) = other_files.into_iter().find_map(|key| report.pointer(key)) {
        return Err(Unsuitable::BackingFile(file.clone()).into());
    }
    let found = &report["format"];
    let format = ["qcow2", "raw"].into_iter().find(|format| found == format);
    Ok(format.ok_or_else(|| Unsuitable::Format(found.clone()))?)
}

fn convert(from: (&Path, &str), to: (&Path, &str)) -> Result<String> {
    QEMU_IMG
        .output(|command| command.args(["convert", "-f", from.1, "-O", to.1]).args([from.0, to.0]))
}

fn adapt(
    import: &Import,
    copy: &Path,
    draft: &Draft,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest, ImportError> {
    let table = Table::read(copy)?;
    let firmware = import.firmware.map_or_else(|| table.firmware(), Ok)?;
    progress("installing the loader");
    let (root, System { name, has_virtio_mem }) =
        volume::adapt_root(copy, &table.partitions, &draft.scratch)?;
    let Properties { shared, groups, size_gib, .. } = import.properties.clone();
    let bytes = u64::from(size_gib) << 30;
    let file = File::options().write(true).open(copy).map_err(at(copy))?;
    if file.metadata().map_err(at(copy))?.len() < bytes {
        progress(&format!("growing the disk to {size_gib} GiB"));
        file.set_len(bytes).map_err(at(copy))?;
        volume::fill(copy, &table.grow(root, copy, &draft.scratch)?, &draft.scratch)?;
    }
    Ok(ImageManifest {
        format: ImageManifest::FORMAT,
        os: import.os.clone().unwrap_or(name),
        revision: draft.revision.clone(),
        mode: RunMode::Direct,
        slurmd: None,
        shared,
        resizable: has_virtio_mem,
        groups,
        disk: Path::new(&draft.revision).join(DISK),
        boot: Boot::Disk { firmware },
    })
}

/// The host agent is looked for beside this program first.
fn probe(config: &Path, image: &Path) -> Result<String> {
    let beside = std::env::current_exe().unwrap_or_default().with_file_name("");
    let path = format!("{}:/usr/libexec/topcluster:{PATH}", beside.display());
    HOST_AGENT.output(|command| {
        command.env("PATH", path).arg("--config").arg(config).arg("--probe").arg(image)
    })
}
