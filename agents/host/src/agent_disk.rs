//! The read-only disk that brings the node agent into a guest.
//!
//! Each VM has a hard link to the disk, so an upgrade does not affect existing VMs.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use topcluster_machine::{FileError, OnFile};

use crate::files;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AgentDisk {
    pub(crate) path: PathBuf,
    pub(crate) hash: String,
    packed_from: (u64, i64, i64),
}

impl AgentDisk {
    /// Packs `program` into `directory` unless `known` is current, and removes older disks.
    pub(crate) fn current(
        program: &Path,
        directory: &Path,
        known: Option<Self>,
    ) -> Result<Self, FileError> {
        let file = program.metadata().on("read", program)?;
        let packed_from = (file.ino(), file.ctime(), file.ctime_nsec());
        let known = match known {
            Some(known) if known.packed_from == packed_from => return Ok(known),
            known => known.map(|known| known.path),
        };
        let contents = fs::read(program).on("read", program)?;
        let hash = hex::encode(&Sha256::digest(&contents)[..8]);
        let path = directory.join(format!("{hash}.tar"));
        files::make_passable_dir(directory)?;
        files::replace(&path, &archive(&contents).on("pack", program)?)?;
        fs::set_permissions(&path, Permissions::from_mode(0o444)).on("write", &path)?;
        // A VM that is being created may be about to link to the known disk.
        for old in files::entries(directory) {
            if old != path && Some(&old) != known.as_ref() {
                fs::remove_file(&old).on("remove", &old)?;
            }
        }
        Ok(Self { path, hash, packed_from })
    }
}

fn archive(program: &[u8]) -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_ustar();
    header.set_size(program.len() as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "topcluster-node", program)?;
    archive.into_inner()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn the_disk_holds_the_agent_and_follows_an_upgrade() {
        let directory = tempfile::tempdir().unwrap();
        let [program, upgrade, disks] = ["node", "new", "disks"].map(|n| directory.path().join(n));
        fs::write(&program, "old agent").unwrap();
        fs::write(&upgrade, "new agent").unwrap();
        let old = AgentDisk::current(&program, &disks, None).unwrap();
        fs::rename(upgrade, &program).unwrap();
        let new = AgentDisk::current(&program, &disks, Some(old.clone())).unwrap();
        assert_ne!(old.hash, new.hash);

        let mut archive = tar::Archive::new(fs::File::open(new.path).unwrap());
        let mut entry = archive.entries().unwrap().next().unwrap().unwrap();
        let mut contents = String::new();
        entry.read_to_string(&mut contents).unwrap();
        assert_eq!(entry.path().unwrap(), Path::new("topcluster-node"));
        assert_eq!((entry.header().mode().unwrap(), &*contents), (0o755, "new agent"));
    }
}
