//! The job's private directory on one node.
//!
//! ```text
//! topcluster-JOB-TAG/work/       the default working directory
//!                    scratch-N/  a temporary file system
//!                    node-RANK/  host file, remote-start command, spools, script
//! ```
//!
//! Its path is the same on every node, because MPI launchers carry the working directory over, and
//! nodes that share a file system share the directory. TAG comes from the attempt's secret.
//!
//! Making and removing all this takes longer than a short payload runs. So the next member of an array
//! finds it emptied, with a working directory `work-JOB`.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use topcluster_model::{JobId, NodeKind};
use topcluster_protocol::node::Launch;

use crate::error::{Cannot, Doing, warn};
use crate::remote::{Key, RSH_FILES};

const NODE_PREFIX: &str = "node-";

pub(super) struct JobDirectory {
    top: PathBuf,
    pub(super) work: PathBuf,
    pub(super) private: PathBuf,
}

impl JobDirectory {
    pub(super) fn create(launch: &Launch, key: &Key) -> Result<Self, Cannot> {
        // A host's $TMPDIR means nothing in a guest.
        let has_guests = launch.peers.iter().any(|peer| peer.kind == NodeKind::Virtual);
        let base = Some(std::env::temp_dir())
            .filter(|base| !has_guests && base.is_absolute() && base.is_dir())
            .unwrap_or_else(|| "/tmp".into());
        let top = base.join(format!("topcluster-{}-{}", launch.job, key.directory_tag()));
        let create = |path: &Path| {
            claim(path).doing(format_args!("create the job's directory {}", path.display()))
        };
        create(&top)?;
        let private = top.join(format!("{NODE_PREFIX}{}", launch.rank));
        let directory = Self { work: top.join("work"), private, top };
        create(&directory.private)?;
        create(&directory.work)?;
        Ok(directory)
    }

    /// Leaves nothing of the last member but the files that [`RshFiles::write`] checks.
    ///
    /// [`RshFiles::write`]: crate::remote::RshFiles::write
    pub(super) fn pass_to(mut self, member: JobId) -> io::Result<Self> {
        empty(&self.top, |path| path == self.private || path == self.work)?;
        empty(&self.private, |path| RSH_FILES.iter().any(|name| path.ends_with(name)))?;
        empty(&self.work, |_| false)?;
        let work = self.top.join(format!("work-{member}"));
        fs::rename(&self.work, &work)?;
        self.work = work;
        Ok(self)
    }

    pub(super) fn scratch(&self, number: usize) -> io::Result<PathBuf> {
        let path = self.top.join(format!("scratch-{number}"));
        claim(&path).and(Ok(path))
    }
}

impl Drop for JobDirectory {
    fn drop(&mut self) {
        remove(&self.private);
        let mut entries = fs::read_dir(&self.top).into_iter().flatten().flatten();
        if !entries.any(|entry| entry.file_name().to_string_lossy().starts_with(NODE_PREFIX)) {
            remove(&self.top);
        }
    }
}

fn claim(path: &Path) -> io::Result<()> {
    let Err(error) = DirBuilder::new().mode(0o700).create(path) else { return Ok(()) };
    let is_ours = fs::symlink_metadata(path).is_ok_and(|found| {
        found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & 0o77 == 0
    });
    if is_ours { Ok(()) } else { Err(error) }
}

/// Fails for a directory that a payload has replaced or opened to others, or that cannot be emptied.
fn empty(directory: &Path, stays: impl Fn(&Path) -> bool) -> io::Result<()> {
    let found = fs::symlink_metadata(directory)?;
    if !found.is_dir() || found.mode() & 0o777 != 0o700 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if !stays(&path) {
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
        }
    }
    Ok(())
}

pub(super) fn remove(path: &Path) {
    let removed = fs::remove_dir_all(path).or_else(|_| {
        make_writable(path);
        fs::remove_dir_all(path)
    });
    if let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        warn(format_args!("cannot remove {}: {error}", path.display()));
    }
}

/// Some build tools leave read-only directories.
fn make_writable(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        if fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|e| e.path()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directory(base: &Path) -> JobDirectory {
        let top = base.join("top");
        let [work, private] = ["work", "node-0"].map(|name| top.join(name));
        [&top, &work, &private].into_iter().for_each(|path| claim(path).unwrap());
        JobDirectory { top, work, private }
    }

    #[test]
    fn the_next_member_finds_nothing_of_the_last_and_a_link_is_not_followed() {
        let base = tempfile::tempdir().unwrap();
        let (first, kept) = (directory(base.path()), base.path().join("kept"));
        fs::write(&kept, "").unwrap();
        fs::write(first.scratch(0).unwrap().join("file"), "").unwrap();
        fs::write(first.private.join("script"), "").unwrap();
        std::os::unix::fs::symlink(base.path(), first.work.join("link")).unwrap();

        let next = first.pass_to(JobId(9)).unwrap();
        let count = |path| fs::read_dir(path).unwrap().count();
        assert_eq!([&next.top, &next.private, &next.work].map(count), [2, 0, 0]);
        assert!(next.work.ends_with("work-9") && kept.exists());

        fs::remove_dir(&next.work).unwrap();
        std::os::unix::fs::symlink(base.path(), &next.work).unwrap();
        assert!(next.pass_to(JobId(10)).is_err());
        assert!(kept.exists() && !base.path().join("top").exists());
    }
}
