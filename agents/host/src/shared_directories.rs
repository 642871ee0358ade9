//! The host's directories that every guest mounts.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use topcluster_protocol::guest::SYSTEM_TREES;

/// A guest needs its own copy of these directories, but their subdirectories may be shared.
const SYSTEM_TOPS: [&str; 6] = ["/", "/bin", "/lib", "/tmp", "/usr", "/var"];
/// These belong to the host's system, and are shared only if an admin lists them.
const NOT_DATA: [&str; 9] =
    ["/efi", "/lib32", "/lib64", "/libx32", "/lost+found", "/opt", "/root", "/sbin", "/snap"];

/// The admin's list. It replaces both `data_directories` and the directories that a job names.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<PathBuf>")]
pub(crate) struct SharedDirectories(pub(crate) Vec<PathBuf>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unshareable {
    #[error("`{}` cannot be shared: write its whole path, from /", .0.display())]
    NotAbsolute(PathBuf),
    #[error("`{}` cannot be shared: a guest needs its own", .0.display())]
    GuestsOwn(PathBuf),
    #[error("`{}` cannot be shared: `{}` has it already", .path.display(), .outer.display())]
    Nested { path: PathBuf, outer: PathBuf },
}

impl TryFrom<Vec<PathBuf>> for SharedDirectories {
    type Error = Unshareable;

    fn try_from(listed: Vec<PathBuf>) -> Result<Self, Unshareable> {
        let listed =
            Vec::from_iter(listed.iter().map(|path| PathBuf::from_iter(path.components())));
        for (index, path) in listed.iter().enumerate() {
            if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
                return Err(Unshareable::NotAbsolute(path.clone()));
            }
            if is_guests_own(path) {
                return Err(Unshareable::GuestsOwn(path.clone()));
            }
            let mut others = listed[..index].iter().chain(&listed[index + 1..]);
            if let Some(outer) = others.find(|other| path.starts_with(other)) {
                return Err(Unshareable::Nested { path: path.clone(), outer: outer.clone() });
            }
        }
        Ok(Self(listed))
    }
}

fn is_guests_own(path: &Path) -> bool {
    SYSTEM_TREES.iter().any(|tree| path.starts_with(tree))
        || SYSTEM_TOPS.iter().any(|top| path == Path::new(top))
}

/// Lists the directories in `top` that are not the operating system's. A guest installs its own
/// applications in `prefix`, so a directory that contains it is replaced by its other entries.
///
/// The directories themselves are not touched, since their file server may be down.
pub(crate) fn data_directories(top: &Path, prefix: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(top).into_iter().flatten().flatten() {
        let (path, kind) = (entry.path(), entry.file_type().ok());
        let is_data = |path: &Path| {
            !is_guests_own(path) && !NOT_DATA.iter().any(|name| path == Path::new(name))
        };
        let may_be_directory = kind.is_some_and(|kind| kind.is_dir())
            || fs::read_link(&path).is_ok_and(|target| is_data(&top.join(target)));
        let is_plain = entry.file_name().to_str().is_some_and(|name| !name.starts_with('.'));
        match may_be_directory && is_plain && is_data(&path) && path != prefix {
            true if prefix.starts_with(&path) => found.extend(data_directories(&path, prefix)),
            true => found.push(path),
            false => {}
        }
    }
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(listed: &[&str]) -> Result<SharedDirectories, Unshareable> {
        Vec::from_iter(listed.iter().map(PathBuf::from)).try_into()
    }

    #[test]
    fn a_list_that_would_break_guests_is_refused_with_the_cause() {
        let good = read(&["/home/", "/home2", "/var/scratch", "/usr//local/."]).unwrap();
        assert_eq!(
            good.0.iter().map(|path| path.to_str().unwrap()).collect::<String>(),
            "/home/home2/var/scratch/usr/local"
        );
        for (listed, cause) in [
            (&["~/data"][..], "from /"),
            (&["/home/../etc"], "from /"),
            (&["/"], "its own"),
            (&["/run/user"], "its own"),
            (&["/home/a", "/home"], "`/home` has it already"),
            (&["/home", "/home/"], "`/home` has it already"),
        ] {
            assert!(read(listed).unwrap_err().to_string().contains(cause), "{listed:?}");
        }
    }

    #[test]
    fn data_directories_leave_out_the_system_and_the_applications() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        for name in ["home/alice", "site/apps/x", "site/data", ".snapshots"] {
            fs::create_dir_all(at(name)).unwrap();
        }
        fs::write(at("swapfile"), "").unwrap();
        for (link, target) in [("scratch", "/lustre/scratch"), ("vmlinuz", "/boot/vmlinuz-6")] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        let found = data_directories(top.path(), &at("site/apps"));
        assert_eq!(found, ["home", "scratch", "site/data"].map(at));

        let real = data_directories(Path::new("/"), Path::new("/opt/topcluster"));
        for system in ["/bin", "/etc", "/lib64", "/opt", "/proc", "/tmp", "/usr", "/var"] {
            assert!(!real.iter().any(|path| path.starts_with(system)), "{real:?}");
        }
    }
}
