//! `SHA256SUMS` in a revision's directory, as `sha256sum` writes it. It is not part of the manifest,
//! whose earlier readers refuse keys that they do not know.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

const FILE_NAME: &str = "SHA256SUMS";

pub(crate) type Digest = [u8; 32];

/// Lists these files, which lie in `directory`.
pub fn record_digests(directory: &Path, files: &[PathBuf]) -> io::Result<()> {
    let digests = files.iter().map(|file| compute(file)).collect::<io::Result<Vec<_>>>()?;
    write(directory, files, &digests)
}

pub(crate) fn write(directory: &Path, files: &[PathBuf], digests: &[Digest]) -> io::Result<()> {
    let mut list = File::create(directory.join(FILE_NAME))?;
    for (file, digest) in files.iter().zip(digests) {
        let name = file.file_name().unwrap_or_default().display();
        writeln!(list, "{}  {name}", hex::encode(digest))?;
    }
    list.set_permissions(Permissions::from_mode(0o644))?;
    list.sync_all()
}

pub(crate) fn compute(file: &Path) -> io::Result<Digest> {
    let mut hasher = Sha256::new();
    io::copy(&mut BufReader::with_capacity(1 << 20, File::open(file)?), &mut hasher)?;
    Ok(hasher.finalize().into())
}

/// What the file had when it was made, or what it has now if nobody has recorded that.
pub(crate) fn expected(file: &Path) -> io::Result<Digest> {
    let list = fs::read(file.with_file_name(FILE_NAME)).unwrap_or_default();
    let list = String::from_utf8_lossy(&list);
    let recorded = list.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let (digest, name) = line.trim().split_once(' ')?;
        let name = Path::new(name.trim_start_matches([' ', '*'])).file_name();
        hex::decode(digest).ok().filter(|_| name == file.file_name())?.try_into().ok()
    });
    recorded.map_or_else(|| compute(file), Ok)
}
