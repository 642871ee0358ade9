//! The disks that the host attaches, which a guest knows by their serial numbers.

use std::path::{Path, PathBuf};
use std::{fs, io};

pub(super) fn disk(serial: &str) -> io::Result<Option<PathBuf>> {
    let has_serial = |disk: &fs::DirEntry| {
        fs::read_to_string(disk.path().join("serial")).is_ok_and(|it| it == serial)
    };
    let disk = fs::read_dir("/sys/block")?.flatten().find(has_serial);
    Ok(disk.map(|disk| Path::new("/dev").join(disk.file_name())))
}
