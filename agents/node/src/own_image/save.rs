//! `--save-image`: the guest's system, without what the site and the job's owner brought into it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use topcluster_model::Exit;
use topcluster_oci::{SaveError, Snapshot};

use super::config::{Accounts, config};
use crate::error::{Cannot, Doing};
use crate::share::is_shared;

/// Scratch space, and the site's kernel.
const LEFT_EMPTY: [&str; 3] = ["tmp", "var/tmp", "usr/lib/modules"];
const OF_THE_MACHINE: [(&str, &str); 4] = [
    ("etc/hostname", "localhost\n"),
    ("etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
    ("etc/machine-id", ""),
    ("etc/resolv.conf", ""),
];
/// The guest agent puts links to its own programs into these.
const WITH_LINKS: [&str; 2] = ["/bin", "/usr/local/bin"];
const AGENTS_TREE: &str = "/run/topcluster";

#[derive(Debug, thiserror::Error)]
pub(crate) enum NotSaved {
    #[error("the image is not saved, because only the VM has the directory of {}", .0.display())]
    OnlyInGuest(PathBuf),
    #[error("the image is not saved, because the command failed")]
    CommandFailed,
    #[error("the image is not saved, because the job was ended")]
    JobEnded,
    #[error("the image is not saved: {0}")]
    Archive(#[from] SaveError),
    #[error("the image is not saved: {0}")]
    System(#[from] Cannot),
}

/// A failed script must not replace a good image. A shell's status is only its last command's.
pub(crate) fn should_save(exit: Exit, is_interactive: bool) -> Result<(), NotSaved> {
    match exit {
        Exit::Code(code) if code == 0 || is_interactive => Ok(()),
        _ => Err(NotSaved::CommandFailed),
    }
}

/// Returns a line for the user. Blocks.
pub(crate) fn save(file: &Path) -> Result<String, NotSaved> {
    if !file.parent().is_some_and(is_shared) {
        return Err(NotSaved::OnlyInGuest(file.into()));
    }
    let mounts = fs::read("/proc/self/mountinfo").doing("list the mounts")?;
    let skip_contents = Vec::from_iter(foreign_mounts(&mounts).chain(LEFT_EMPTY.map(Into::into)));
    let mut replace = account_files().doing("read the account files")?;
    replace.extend(OF_THE_MACHINE.map(|(path, text)| (path.into(), text.into())));
    let config = config().doing("read the image's configuration")?;
    let (root, omit) = (Path::new("/"), agents_links());
    let snapshot = Snapshot {
        root,
        config: &config,
        skip_contents: &skip_contents,
        omit: &omit,
        replace: &replace,
    };
    let mib = snapshot.save(file)?.div_ceil(1 << 20);
    Ok(format!("saved {mib} MiB; use it with --image oci-archive:{}", file.display()))
}

fn relative(path: &Path) -> PathBuf {
    path.strip_prefix("/").unwrap_or(path).into()
}

/// All mount points but those of the system's own partitions, which an imported image may have.
fn foreign_mounts(table: &[u8]) -> impl Iterator<Item = PathBuf> {
    table.split(|byte| *byte == b'\n').filter_map(|line| {
        let fields = Vec::from_iter(line.split(|byte| *byte == b' '));
        let [_, _, _, from, point, .., source, _] = fields[..] else { return None };
        let is_partition = from == b"/" && source.starts_with(b"/dev/vda");
        (point != b"/" && !is_partition).then(|| relative(&unescaped(point)))
    })
}

/// The kernel writes white space and backslashes in octal.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(str::from_utf8(digits).ok().and_then(|it| u8::from_str_radix(it, 8).ok()));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

fn account_files() -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
    let without_owner = |(path, edit): (String, crate::account_file::Edit)| {
        let text = edit.undo(&String::from_utf8_lossy(&fs::read(&path)?));
        Ok((relative(&fs::canonicalize(path)?), text.into()))
    };
    Accounts::load()?.0.into_iter().map(without_owner).collect()
}

fn agents_links() -> Vec<PathBuf> {
    let directories =
        WITH_LINKS.iter().filter_map(|it| fs::canonicalize(it).and_then(fs::read_dir).ok());
    let paths = directories.flatten().flatten().map(|entry| entry.path());
    let is_ours = |path: &PathBuf| fs::read_link(path).is_ok_and(|it| it.starts_with(AGENTS_TREE));
    paths.filter(is_ours).map(|path| relative(&path)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_all_mounts_only_the_systems_own_partitions_are_saved() {
        let table = b"1 0 254:1 / / rw - ext4 /dev/vda1 rw\n\
            2 1 254:2 / /boot rw shared:1 - xfs /dev/vda2 rw\n\
            3 1 254:1 /var/tmp/docker /var/lib/docker rw - ext4 /dev/vda1 rw\n\
            4 1 0:40 / /my\\040data rw - fuse topcluster rw\n";
        assert_eq!(
            Vec::from_iter(foreign_mounts(table)),
            ["var/lib/docker", "my data"].map(Path::new)
        );
    }
}
