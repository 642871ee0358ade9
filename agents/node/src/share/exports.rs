//! Which of the host's directories a guest must mount, for a path to lead where it does on the host.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use topcluster_protocol::guest::{SCRATCH_TREES, SYSTEM_TREES};
use topcluster_protocol::node::{ShareRefusal, SharedPath};

const MOST_LINKS: usize = 40;

pub(super) type Route = Result<Vec<OsString>, ShareRefusal>;

#[derive(clap::Args)]
pub(super) struct Exports {
    /// Serve the directories that the job names too, but for this one with its applications
    #[arg(long, value_name = "PREFIX")]
    all_but: Option<PathBuf>,
    directories: Vec<PathBuf>,
}

impl Exports {
    pub(super) fn admit(&self, directory: &Path) -> Result<(), ShareRefusal> {
        let name = directory.display().to_string();
        if self.directories.iter().any(|listed| listed == directory) {
            return Ok(());
        }
        let Some(prefix) = &self.all_but else { return Err(ShareRefusal::Unlisted(name)) };
        let is_own = |path: &Path| {
            let is_in = |trees: &[&str]| trees.iter().any(|tree| path.starts_with(tree));
            is_in(&SYSTEM_TREES) && !is_in(&SCRATCH_TREES)
                || path.starts_with(prefix)
                || prefix.starts_with(path)
        };
        match directory.canonicalize() {
            Err(_) => Err(ShareRefusal::Absent(name)),
            Ok(real) if is_own(directory) || is_own(&real) => Err(ShareRefusal::GuestsOwn(name)),
            Ok(_) => Ok(()),
        }
    }

    /// Each route assumes that the earlier ones have been mounted.
    pub(super) fn routes(&self, paths: &[SharedPath], mut mounted: Vec<PathBuf>) -> Vec<Route> {
        let route = |path| {
            let known = mounted.len();
            let found = self.extend(path, &mut mounted);
            found.inspect_err(|_| mounted.truncate(known))?;
            Ok(mounted[known..].iter().map(Into::into).collect())
        };
        paths.iter().map(route).collect()
    }

    /// A directory that is added may hold a link to yet another.
    fn extend(&self, wanted: &SharedPath, mounted: &mut Vec<PathBuf>) -> Result<(), ShareRefusal> {
        for _ in 0..MOST_LINKS {
            let end = as_the_guest_follows(Path::new(&wanted.path), mounted);
            // A link to a device such as /dev/null needs no mount.
            let is_device = wanted.is_file && end.parent() == Some(Path::new("/dev"));
            if is_device || mounted.iter().any(|directory| end.starts_with(directory)) {
                break;
            }
            let directory = end.parent().filter(|_| wanted.is_file).unwrap_or(&end);
            // The job may create the missing part of the path.
            let existing = directory.ancestors().find(|path| path.is_dir()).unwrap_or(directory);
            self.admit(existing).map_err(|refusal| match existing == directory {
                true => refusal,
                false => ShareRefusal::Absent(directory.display().to_string()),
            })?;
            mounted.push(existing.into());
        }
        Ok(())
    }
}

/// A guest sees only the links that lie in what it has mounted.
fn as_the_guest_follows(path: &Path, mounted: &[PathBuf]) -> PathBuf {
    let (mut at, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { return at };
        let is_shared = mounted.iter().any(|directory| at.starts_with(directory));
        let mut after = components.as_path().to_owned();
        match next {
            Component::ParentDir => drop(at.pop()),
            Component::CurDir => {}
            next => match is_shared.then(|| fs::read_link(at.join(next))) {
                Some(Ok(target)) if links < MOST_LINKS => {
                    links += 1;
                    after = target.join(after);
                }
                _ => at.push(next),
            },
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn route(exports: &Exports, path: impl AsRef<Path>, is_file: bool) -> Route {
        let wanted = SharedPath { path: path.as_ref().into(), is_file };
        exports.routes(&[wanted], exports.directories.clone()).remove(0)
    }

    #[test]
    fn a_path_is_followed_to_the_directories_that_really_hold_it() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        for name in ["home", "project", "archive", "apps"] {
            fs::create_dir(at(name)).unwrap();
        }
        symlink("../project", at("home/work")).unwrap();
        symlink(at("archive/kept"), at("project/out")).unwrap();
        symlink("loop", at("home/loop")).unwrap();
        symlink("/dev/null", at("home/quiet")).unwrap();
        let exports = Exports { all_but: Some(at("apps")), directories: vec![at("home")] };
        for (path, is_file, expected) in [
            ("home/not/yet", false, &[][..]),
            ("home/loop", false, &[]),
            ("home/quiet", true, &[]),
            ("home/work", false, &["project"]),
            ("home/../project/%j/log", true, &["project"]),
            ("home/work/out", true, &["project", "archive"]),
        ] {
            let expected = Vec::from_iter(expected.iter().map(|name| at(name).into()));
            assert_eq!(route(&exports, at(path), is_file), Ok(expected), "{path}");
        }
    }

    #[test]
    fn a_directory_that_cannot_be_the_hosts_is_refused_with_the_cause() {
        let top = tempfile::tempdir().unwrap();
        let disguised = top.path().join("link");
        symlink("/proc", &disguised).unwrap();
        let open = Exports { all_but: Some("/usr/lib".into()), directories: Vec::new() };
        for own in ["/", "/etc", "/usr", "/usr/lib", disguised.to_str().unwrap()] {
            assert_eq!(route(&open, own, false), Err(ShareRefusal::GuestsOwn(own.into())));
        }
        assert_eq!(
            route(&open, "/no/such/log", true),
            Err(ShareRefusal::Absent("/no/such".into()))
        );
        assert_eq!(route(&open, "/dev/shm", false), Ok(vec!["/dev/shm".into()]));
        let listed = Exports { all_but: None, directories: vec!["/home".into()] };
        assert_eq!(route(&listed, "/tmp/log", true), Err(ShareRefusal::Unlisted("/tmp".into())));
    }
}
