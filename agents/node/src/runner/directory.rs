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

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use topcluster_model::NodeKind;
use topcluster_protocol::node::Launch;

use crate::error::{Cannot, Doing, warn};
use crate::remote::Key;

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
