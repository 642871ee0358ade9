//! Whether SELinux lets QEMU open files on a file system that holds no labels.

use std::fs;
use std::path::Path;

use nix::sys::statfs::{FUSE_SUPER_MAGIC, FsType, NFS_SUPER_MAGIC, statfs};
use topcluster_doctor::Report;

pub(super) fn examine(directories: &[&Path], report: &mut Report) {
    for directory in directories {
        if let Some(found) = directory.ancestors().find_map(|path| statfs(path).ok()) {
            judge(Path::new("/sys/fs/selinux"), directory, found.filesystem_type(), report);
        }
    }
}

fn judge(selinux: &Path, directory: &Path, kind: FsType, report: &mut Report) {
    let (name, boolean) = match kind {
        NFS_SUPER_MAGIC => ("NFS", "virt_use_nfs"),
        FUSE_SUPER_MAGIC => ("FUSE", "virt_use_fusefs"),
        _ => return,
    };
    // A boolean's file has the value in force, and then the one that is pending.
    let begins = |file: &str, digit| {
        fs::read_to_string(selinux.join(file)).is_ok_and(|text| text.starts_with(digit))
    };
    if begins("enforce", '1') && begins(&format!("booleans/{boolean}"), '0') {
        let directory = directory.display();
        let detail = format!("{directory} is on {name}, which QEMU may not use without {boolean}");
        report.fail("SELinux", detail, format!("setsebool -P {boolean} on"));
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::statfs::EXT4_SUPER_MAGIC;

    use super::*;

    #[test]
    fn only_an_enforced_policy_that_keeps_qemu_off_nfs_fails() {
        let selinux = tempfile::tempdir().unwrap();
        fs::create_dir(selinux.path().join("booleans")).unwrap();
        for (enforce, boolean, kind, fails) in [
            ("1", "0 1", NFS_SUPER_MAGIC, true),
            ("1", "1 1", NFS_SUPER_MAGIC, false),
            ("0", "0 0", NFS_SUPER_MAGIC, false),
            ("1", "0 0", EXT4_SUPER_MAGIC, false),
        ] {
            fs::write(selinux.path().join("enforce"), enforce).unwrap();
            fs::write(selinux.path().join("booleans/virt_use_nfs"), boolean).unwrap();
            let mut report = Report::default();
            judge(selinux.path(), Path::new("/images"), kind, &mut report);
            assert_eq!(
                report.to_string().contains("setsebool -P virt_use_nfs on"),
                fails,
                "{report}"
            );
        }
    }
}
