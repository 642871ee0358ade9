//! Why an image could not be built or imported.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde_json::Value;
use topcluster_machine::SlurmdRefused;

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error(transparent)]
    BadRecipe(#[from] RecipeError),
    #[error("{} cannot be imported: {cause}", path.display())]
    Unsuitable { path: PathBuf, cause: Unsuitable },
    #[error("making an image needs root, to own its files")]
    NeedsRoot,
    #[error("cannot run {program}, which Debian's package {package} has: {source}")]
    ToolMissing { program: &'static str, package: &'static str, source: io::Error },
    #[error("{program} failed ({status}):\n{log}")]
    ToolFailed { program: &'static str, status: std::process::ExitStatus, log: String },
    #[error("cannot write the manifest: {0}")]
    Manifest(#[from] toml::ser::Error),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
}

pub(crate) type Result<T, E = ImageError> = std::result::Result<T, E>;

/// What is wrong with the options of a build or an import.
#[derive(Debug, thiserror::Error)]
pub enum RecipeError {
    #[error("cannot build `{0}`: choose debian-12 or debian-13")]
    Release(String),
    #[error("`{0}` is not the name of a Debian package")]
    Package(String),
    #[error("the mirror `{0}` is not a URL")]
    Mirror(String),
    #[error(
        "{os} cannot be `registered`: {cause}. Use `--mode direct`, or a `--mirror` that has the \
         site's Slurm"
    )]
    Slurmd { os: String, cause: SlurmdRefused },
    #[error("a disk has {} to {} GiB, not {found}", allowed.start(), allowed.end())]
    Size { allowed: RangeInclusive<u32>, found: u32 },
    #[error("this machine knows no group `{0}`")]
    Group(String),
    #[error(
        "`{name}` cannot name {what}: use up to 100 letters, digits, `-`, `.` and `_`, beginning \
         with a letter or digit"
    )]
    Name { name: String, what: &'static str },
    #[error("there is no {}: import on a host, which makes the probe boot", .0.display())]
    NotOnAHost(PathBuf),
}

/// Why a disk cannot be imported.
#[derive(Debug, thiserror::Error)]
pub enum Unsuitable {
    #[error(transparent)]
    Unreadable(io::Error),
    #[error("{stderr}")]
    RefusedByQemu { stderr: String },
    #[error("it rests on the file {0}; if you trust both, join them with `qemu-img convert`")]
    BackingFile(Value),
    #[error("its format is {0}; make it qcow2 with `qemu-img convert`")]
    Format(Value),
    #[error("it has no partitions; if it is compressed or an archive, unpack it first")]
    NoPartitions,
    #[error("it is cut short: a partition lies past its end")]
    Truncated,
    #[error("it has no bootloader: neither boot code nor an EFI system partition")]
    NoBootloader,
    #[error("partition {0} keeps its root from growing; give `--size 1` to leave it as it is")]
    RootNotLast(String),
    #[error("none of its partitions ({}) is {} with an os-release file", found.join(", "), known.join(" or "))]
    NoRoot { found: Vec<String>, known: &'static [&'static str] },
    #[error("this kernel cannot mount its {kind}: {errno}; see `dmesg`")]
    Unmountable { kind: String, errno: nix::Error },
    #[error("it has no systemd")]
    NoSystemd,
    #[error("it is for another processor than x86-64")]
    Architecture,
    #[error("its {} cannot be written: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
}

/// The failure of one step of an import, which does not know the path of the user's disk.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ImportError {
    #[error(transparent)]
    Unsuitable(#[from] Unsuitable),
    #[error(transparent)]
    Image(#[from] ImageError),
}

pub(crate) fn require_root() -> Result<()> {
    nix::unistd::geteuid().is_root().then_some(()).ok_or(ImageError::NeedsRoot)
}

/// Puts the path in the message, for `map_err`.
pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> ImageError {
    move |source| ImageError::File { path: path.into(), source }
}
