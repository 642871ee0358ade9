//! Builds an image from a recipe: a disk, a kernel and an initramfs.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};
use topcluster_protocol::guest::{Boot, ImageManifest};

use super::error::{Result, at, require_root};
use super::loader::with_agent;
use super::mom;
use super::recipe::{Properties, Recipe};
use super::store::{self, BuildLock, DISK, Draft, seal};
use super::tool::{QEMU_IMG, Tool};

const MMDEBSTRAP: Tool = Tool { program: "mmdebstrap", package: "mmdebstrap" };
const CHROOT: Tool = Tool { program: "chroot", package: "coreutils" };
const DPKG_QUERY: Tool = Tool { program: "dpkg-query", package: "dpkg" };
const MKE2FS: Tool = Tool { program: "mke2fs", package: "e2fsprogs" };

const PREPARE: &str = include_str!("prepare.sh");
const KERNEL: &str = "vmlinuz";
const INITRD: &str = "initrd";

/// Skips tests of hardware that a VM lacks or that a busy host would make fail.
const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 no_timer_check \
    tsc=reliable cryptomgr.notests rcupdate.rcu_expedited=1 noreplace-smp";

/// Builds a new revision of `images_dir/NAME`. `progress` gets a line as each step begins.
pub fn build(
    recipe: &Recipe,
    images_dir: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest> {
    recipe.check()?;
    require_root()?;
    build_in(&BuildLock::acquire(images_dir, &recipe.properties.name, progress)?, recipe, progress)
}

/// Like [`build`], unless the image is there and came from this recipe and this loader.
pub fn ensure(
    recipe: &Recipe,
    images_dir: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest> {
    recipe.check()?;
    let fingerprint = fingerprint(recipe);
    let current = || store::current(&images_dir.join(&recipe.properties.name), &fingerprint);
    if let Some(manifest) = current() {
        return Ok(manifest);
    }
    require_root()?;
    let lock = BuildLock::acquire(images_dir, &recipe.properties.name, progress)?;
    // Whoever held the lock may have built the same thing.
    current().map_or_else(|| build_in(&lock, recipe, progress), Ok)
}

fn build_in(
    lock: &BuildLock,
    recipe: &Recipe,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageManifest> {
    let draft = lock.draft()?;
    let slurmd = assemble(recipe, &draft, progress)?;
    let manifest = manifest(recipe, &draft.revision, slurmd);
    draft.write_manifest(&manifest)?;
    lock.publish(&draft, &fingerprint(recipe))?;
    Ok(manifest)
}

/// Returns the version of the `slurmd` that it installed.
fn assemble(
    recipe: &Recipe,
    draft: &Draft,
    progress: &mut dyn FnMut(&str),
) -> Result<Option<String>> {
    let Draft { scratch, files, .. } = draft;
    let root = scratch.join("root");
    for (name, text) in [("prepare.sh", PREPARE), ("init", &loader())] {
        let path = scratch.join(name);
        fs::write(&path, text).map_err(at(&path))?;
    }
    progress(&format!("installing {}", recipe.release));
    MMDEBSTRAP.run(
        |command| {
            command
                // In its own namespace, mmdebstrap leaves no mounts behind, however it ends.
                .args(["--mode=unshare", "--variant=apt", "--architectures=amd64"])
                .arg("--skip=cleanup/apt/lists")
                .arg(format!("--include={}", recipe.all_packages().join(",")))
                .arg(r#"--customize-hook=sh "$SCRATCH/prepare.sh" "$1" "$SCRATCH""#)
                .env("SCRATCH", scratch)
                .arg(recipe.release.suite())
                .arg(&root)
                .args(recipe.sources())
        },
        |line| line.strip_prefix("I: ").and_then(step).into_iter().for_each(&mut *progress),
    )?;

    let slurmd = recipe.has_slurmd().then(|| slurmd_version(&root)).transpose()?;
    slurmd.iter().try_for_each(|version| recipe.check_slurmd(version))?;
    recipe.mom().map(|prefix| mom::install(prefix, &root)).transpose()?;

    // Under emulation, apt takes far longer to index its lists than to install a small package.
    progress("indexing the package lists");
    CHROOT.run(|command| command.arg(&root).args(["apt-cache", "gencaches"]), |_| ())?;

    progress("writing the disk");
    write_disk(&root, recipe.properties.size_gib, &scratch.join("disk.raw"), &files.join(DISK))?;
    for name in [KERNEL, INITRD] {
        fs::rename(scratch.join(name), files.join(name)).map_err(at(&scratch.join(name)))?;
    }
    [DISK, KERNEL, INITRD].into_iter().try_for_each(|name| seal(&files.join(name)))?;
    Ok(slurmd)
}

fn slurmd_version(root: &Path) -> Result<String> {
    let query = ["--show", "--showformat=${source:Upstream-Version}", "slurmd"];
    DPKG_QUERY
        .output(|command| command.arg("--admindir").arg(root.join("var/lib/dpkg")).args(query))
}

/// Picks the steps that take time out of mmdebstrap's messages.
fn step(message: &str) -> Option<&str> {
    if message.starts_with("running --customize-hook") {
        return Some("adding the kernel and the loader");
    }
    let slow = ["running apt-get", "downloading", "extracting", "installing"];
    slow.iter().any(|start| message.starts_with(start)).then(|| message.trim_end_matches('.'))
}

/// A VM's disk never outlives a crash, so a journal would only grow the overlay, as would
/// inode tables that the guest had to initialise.
fn write_disk(root: &Path, size_gib: u32, raw: &Path, disk: &Path) -> Result<()> {
    let size = format!("{size_gib}G");
    let options = "-q -t ext4 -L root -m 1 -O ^has_journal -E lazy_itable_init=0 -d".split(' ');
    MKE2FS.run(|command| command.args(options).args([root, raw]).arg(size), |_| ())?;
    let convert = ["convert", "-f", "raw", "-O", "qcow2"];
    QEMU_IMG.run(|command| command.args(convert).args([raw, disk]), |_| ())
}

fn loader() -> String {
    with_agent(include_str!("loader.sh"))
}

pub(super) fn manifest(recipe: &Recipe, revision: &str, slurmd: Option<String>) -> ImageManifest {
    let files = Path::new(revision);
    ImageManifest {
        format: ImageManifest::FORMAT,
        os: recipe.release.to_string(),
        revision: revision.into(),
        mode: recipe.mode,
        slurmd,
        shared: recipe.properties.shared,
        resizable: false,
        groups: recipe.properties.groups.clone(),
        disk: files.join(DISK),
        boot: Boot::Kernel {
            kernel: files.join(KERNEL),
            initrd: files.join(INITRD),
            command_line: COMMAND_LINE.into(),
        },
    }
}

/// A digest of everything on our side that decides an image's contents.
fn fingerprint(recipe: &Recipe) -> String {
    let Recipe { release, mode, properties: Properties { shared, size_gib, groups, .. }, .. } =
        recipe;
    let groups = groups.join(":");
    let parts = [
        &format!("{} {release} {mode} {shared} {size_gib}{groups}", ImageManifest::FORMAT),
        &recipe.all_packages().join(","),
        &recipe.sources().join("\n"),
        &loader(),
        PREPARE,
        COMMAND_LINE,
    ];
    let mom = recipe.mom().map(mom::fingerprint).unwrap_or_default();
    hex::encode(Sha256::digest(parts.join("\0") + &mom))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DebianRelease;

    #[test]
    fn another_package_means_another_image_but_their_order_does_not() {
        let with = |packages: &[&str]| {
            let packages = packages.iter().map(ToString::to_string).collect();
            fingerprint(&Recipe { packages, ..Recipe::debian(DebianRelease::Trixie) })
        };
        assert_eq!(with(&["bc", "make"]), with(&["make", "bc"]));
        assert_ne!(with(&["bc"]), with(&["bc", "make"]));
    }
}
