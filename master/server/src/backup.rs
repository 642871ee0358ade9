//! Backups: a tar archive under zstd with `backup.json`, `records.jsonl`, and the files beside the
//! store. Both directions block.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::store::{FORMAT, Store, StoreError, Table};

const MANIFEST: &str = "backup.json";
const RECORDS: &str = "records.jsonl";
const STORE: &str = "store";
/// Of the archive's layout.
const BACKUP_FORMAT: u32 = 1;
/// In [`Table::META`], until the master has seen it.
pub(crate) const RESTORED: &str = "restored";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    store_format: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("{}: {cause}", path.display())]
    Path { path: PathBuf, cause: io::Error },
    #[error("{} is not empty; stop the master and move that directory away first", .0.display())]
    Occupied(PathBuf),
    #[error("{} is not a whole backup of TopCluster: {cause}", path.display())]
    Damaged { path: PathBuf, cause: io::Error },
    #[error("the backup was made by a later release, in format {0}.{1}")]
    TooNew(u32, u32),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) fn write(
    state_dir: &Path,
    store: &Store,
    with_logs: bool,
    out: impl Write,
) -> Result<(), StoreError> {
    let mut encoder = zstd::Encoder::new(out, 0)?;
    encoder.include_checksum(true)?;
    let mut archive = tar::Builder::new(encoder);
    let manifest = serde_json::to_vec(&Manifest { format: BACKUP_FORMAT, store_format: FORMAT })?;
    append(&mut archive, Path::new(MANIFEST), manifest.len() as u64, &manifest[..])?;
    // An entry begins with its length.
    let mut records = tempfile::tempfile_in(state_dir)?;
    store.dump(BufWriter::new(&mut records))?;
    records.rewind()?;
    append(&mut archive, Path::new(RECORDS), records.metadata()?.len(), records)?;
    for entry in fs::read_dir(state_dir)? {
        let name = entry?.file_name();
        if name != STORE && (with_logs || name != "logs") {
            append_tree(&mut archive, state_dir, Path::new(&name))?;
        }
    }
    Ok(archive.into_inner()?.finish()?.flush()?)
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    name: &Path,
    length: u64,
    contents: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(length);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, contents.chain(io::repeat(0)).take(length))
}

/// Files grow, and are deleted, while the master runs.
fn append_tree(archive: &mut tar::Builder<impl Write>, root: &Path, name: &Path) -> io::Result<()> {
    let path = root.join(name);
    let mut append_all = || {
        let metadata = path.symlink_metadata()?;
        if metadata.is_file() {
            append(archive, name, metadata.len(), File::open(&path)?)?;
        } else if path.is_dir() {
            for entry in fs::read_dir(&path)? {
                append_tree(archive, root, &name.join(entry?.file_name()))?;
            }
        }
        Ok::<_, io::Error>(())
    };
    match append_all() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Fills an empty state directory. The store comes into place last, and only if all was read.
pub fn restore(config: &Config, backup: &Path) -> Result<(), RestoreError> {
    let state_dir = &config.state_dir;
    let at = |path: &Path| {
        let path = path.into();
        |cause| RestoreError::Path { path, cause }
    };
    let file = File::open(backup).map_err(at(backup))?;
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir).map_err(at(state_dir))?;
    if fs::read_dir(state_dir).map_err(at(state_dir))?.next().is_some() {
        return Err(RestoreError::Occupied(state_dir.clone()));
    }
    let staging = tempfile::tempdir_in(state_dir).map_err(at(state_dir))?;
    let damaged = |cause| RestoreError::Damaged { path: backup.into(), cause };
    let Manifest { format, store_format } = unpack(file, staging.path()).map_err(damaged)?;
    if format > BACKUP_FORMAT || store_format > FORMAT {
        return Err(RestoreError::TooNew(format, store_format));
    }
    let records = File::open(staging.path().join(RECORDS)).map_err(damaged)?;
    let store = Store::open(&staging.path().join(STORE), true)?;
    store.write(|changes| changes.put(Table::META, RESTORED, &true))?;
    store.load(BufReader::new(records))?;
    drop(store);
    move_into_place(staging.path(), state_dir).map_err(at(state_dir))
}

fn unpack(backup: File, directory: &Path) -> io::Result<Manifest> {
    let mut archive = tar::Archive::new(zstd::Decoder::new(backup)?);
    // Uploads and builds are deleted by their age, and a backup's entries have no time.
    archive.set_preserve_mtime(false);
    archive.unpack(directory)?;
    // The checksum follows the archive's end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(serde_json::from_slice(&fs::read(directory.join(MANIFEST))?)?)
}

fn move_into_place(staging: &Path, state_dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(staging)? {
        let name = entry?.file_name();
        if ![MANIFEST, RECORDS, STORE].iter().any(|other| name == *other) {
            fs::rename(staging.join(&name), state_dir.join(name))?;
        }
    }
    nix::unistd::syncfs(File::open(state_dir)?)?;
    fs::rename(staging.join(STORE), state_dir.join(STORE))?;
    File::open(state_dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::clock::now;
    use crate::files::prune_uploads;

    #[test]
    fn a_restored_upload_is_kept_for_its_owners_open_job() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second, backup] = ["a", "b", "backup"].map(|it| directory.path().join(it));
        let upload = Path::new("sent").join(hex::encode("al")).join("input");
        fs::create_dir_all(first.join(&upload).parent().unwrap()).unwrap();
        fs::write(first.join(&upload), "text").unwrap();
        let store = Store::open(&first.join(STORE), false).unwrap();
        write(&first, &store, false, File::create(&backup).unwrap()).unwrap();

        let text = format!("state_dir = {second:?}\nscheduler.kind = 'local'");
        let config = toml::from_str(&text).unwrap();
        restore(&config, &backup).unwrap();
        prune_uploads(&config, &HashMap::from([("al".into(), now())]));
        assert_eq!(fs::read_to_string(second.join(upload)).unwrap(), "text");
    }
}
