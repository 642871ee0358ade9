//! Finished builds, one archive for each key, as nodes send and fetch them. Both block.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use topcluster_engine::BuildKey;
use topcluster_model::NodeId;

use super::eviction::read_piece;
use super::{FileError, scratch_directory};
use crate::config::Config;

pub(crate) fn build_path(config: &Config, key: &BuildKey) -> PathBuf {
    let revision = key.revision.as_deref().unwrap_or_default();
    let parts = [&*key.digest, &key.system, revision, &key.microarchitecture];
    let name = hex::encode(Sha256::digest(parts.join("\0")));
    config.state_dir.join("builds").join(name).with_extension("tar.zst")
}

pub(crate) fn read_build(config: &Config, key: &BuildKey, offset: u64) -> io::Result<Vec<u8>> {
    read_piece(&build_path(config, key), offset)
}

/// The archive appears under its name only when it is whole and synced.
pub(crate) fn write_build(
    config: &Config,
    key: &BuildKey,
    node: NodeId,
    offset: u64,
    data: &[u8],
    last: bool,
) -> Result<(), FileError> {
    let path = build_path(config, key);
    let directory = scratch_directory(config, node.attempt.job);
    let partial = directory.join(format!("{}.{}.{}", node.attempt.number, node.rank, key.digest));
    if offset > 0 && last && !partial.exists() && path.exists() {
        return Ok(());
    }
    fs::create_dir_all(directory)?;
    let file = File::options().write(true).create(true).truncate(false).open(&partial)?;
    if offset > file.metadata()?.len() {
        return Err(FileError::PieceMissing);
    }
    file.write_all_at(data, offset)?;
    if last {
        file.set_len(offset + data.len() as u64)?;
        file.sync_all()?;
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::rename(partial, path)?;
    }
    Ok(())
}
