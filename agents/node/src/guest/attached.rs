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

fn described(disk: &Path) -> PathBuf {
    Path::new("/sys/block").join(disk.file_name().unwrap_or_default())
}

pub(super) fn is_empty(disk: &Path) -> bool {
    fs::read_to_string(described(disk).join("size")).is_ok_and(|sectors| sectors.trim() == "0")
}

/// The driver knows a disk's size from when it first met it.
pub(super) fn examine_again(serial: &str) -> io::Result<()> {
    let device = described(&disk(serial)?.ok_or(io::ErrorKind::NotFound)?).join("device");
    let (name, driver) = (fs::canonicalize(&device)?, fs::canonicalize(device.join("driver"))?);
    let name = name.file_name().unwrap_or_default().as_encoded_bytes();
    ["unbind", "bind"].into_iter().try_for_each(|step| fs::write(driver.join(step), name))
}
