//! The disk by which a `registered` guest gets the scheduler's key.
//!
//! Data sent over the port stays in its ring and in the guest agent's heap, and would be saved with
//! the VM. Data read from a disk lies only in pages that the guest's kernel frees and zeroes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use topcluster_machine::{FileError, OnFile};
use topcluster_protocol::node::{Enrolment, FileSource};

use crate::files;

const BYTES: u64 = 1 << 20;

/// Makes the disk, or takes all keys off it.
pub(super) fn blank(disk: &Path) -> Result<File, FileError> {
    let file = files::private_file().truncate(true).open(disk);
    file.and_then(|file| file.set_len(BYTES).and(Ok(file))).on("empty", disk)
}

/// Copies the host's files that `enrolment` names to the disk, and puts their offsets in the order.
pub(super) fn load(disk: &Path, enrolment: &mut Enrolment) -> Result<(), FileError> {
    // The disk is not blanked, since the guest may be reading it for a repeat of this order.
    let mut target = File::options().write(true).open(disk).on("open", disk)?;
    let mut offset = 0;
    for file in &mut enrolment.files {
        let FileSource::OnHost(path) = &file.source else { continue };
        let mut key = File::open(path).on("read", path)?.take(BYTES - offset);
        let length = io::copy(&mut key, &mut target).on("copy", path)?;
        if key.limit() == 0 {
            return Err(io::ErrorKind::FileTooLarge).on("copy", path);
        }
        file.source = FileSource::OnKeyDisk { offset, length };
        offset += length;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use topcluster_protocol::node::EnrolmentFile;

    use super::*;

    #[test]
    fn a_key_is_on_the_disk_and_not_in_the_order_until_the_disk_is_blanked() {
        let directory = tempfile::tempdir().unwrap();
        let (disk, key) = (directory.path().join("disk"), directory.path().join("key"));
        let file = EnrolmentFile { name: "key".into(), source: FileSource::OnHost(key.clone()) };
        let order = Enrolment { files: vec![file; 2], hosts: Vec::new(), script: String::new() };
        blank(&disk).unwrap();
        let missing = load(&disk, &mut order.clone()).unwrap_err().to_string();
        assert!(missing.contains("key: No such file"), "{missing}");

        fs::write(&key, "secret").unwrap();
        let mut loaded = order.clone();
        load(&disk, &mut loaded).unwrap();
        assert_eq!(loaded.files[1].source, FileSource::OnKeyDisk { offset: 6, length: 6 });
        assert!(fs::read(&disk).unwrap().starts_with(b"secretsecret\0"));
        blank(&disk).unwrap();
        assert!(fs::read(&disk).unwrap() == [0; BYTES as usize]);

        fs::write(&key, [1; BYTES as usize]).unwrap();
        assert!(load(&disk, &mut order.clone()).unwrap_err().to_string().contains("too large"));
    }
}
