//! The server's part of a checkpoint: all that its guest's kernel expects it to remember.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use nix::sys::stat::fstat;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use topcluster_model::SaveId;
use topcluster_protocol::{pack, unpack};

use super::exports::Exports;
use super::open_file::{self, OpenFile, Role};
use super::operations::{Server, descend};
use super::tree::{Identity, SavedTree, Tree};
use crate::error::{Cannot, Doing};
use crate::sync::lock;

#[derive(Default, clap::Args)]
pub(super) struct Checkpoints {
    /// The directory of a resumable job's checkpoints
    #[arg(long)]
    pub(super) checkpoints: Option<PathBuf>,
    /// The guest's place among the job's VMs
    #[arg(long, default_value_t = 0)]
    pub(super) rank: u32,
    /// Go on from this save
    #[arg(long, requires = "digest")]
    pub(super) resume: Option<SaveId>,
    /// Of the state that was saved
    #[arg(long)]
    pub(super) digest: Option<String>,
    /// When the job last ran, in nanoseconds since 1970
    #[arg(long)]
    pub(super) still_since: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct SavedDirectory {
    directory: OsString,
    tree: SavedTree,
    files: Vec<OpenFile>,
    waiting: Vec<Vec<u8>>,
}

/// A directory's server, with the requests for locks that its guest still waits for.
pub(super) type Resumed = (Server, Vec<Vec<u8>>);

fn copy_of(stem: &Path, directory: usize, file: usize) -> PathBuf {
    stem.with_extension(format!("unlinked.{directory}.{file}"))
}

impl Checkpoints {
    fn stem(&self, save: SaveId) -> io::Result<PathBuf> {
        Ok(save.stem(self.checkpoints.as_ref().ok_or(io::ErrorKind::Unsupported)?, self.rank))
    }

    /// The servers must be drained. Returns the digest of what was written.
    pub(super) fn save(&self, save: SaveId, servers: &[Arc<Server>]) -> Result<String, Cannot> {
        let stem = self.stem(save).doing("save the state of the shared directories")?;
        let saved = servers.iter().enumerate().map(|(number, server)| {
            let action = format!("save the open files in {}", server.directory.display());
            save_directory(server, |file| copy_of(&stem, number, file)).doing(action)
        });
        let (saved, path) = (saved.collect::<Result<Vec<_>, _>>()?, stem.with_extension("files"));
        let write = || {
            let (bytes, mut file) = (pack(&saved)?, open_file::create(&path)?);
            file.write_all(&bytes)?;
            file.sync_all().map(|()| hex::encode(Sha256::digest(bytes)))
        };
        write().doing(format_args!("write {}", path.display()))
    }

    pub(super) fn resume(&self, exports: &Exports) -> Result<Vec<Resumed>, Cannot> {
        let Some(save) = self.resume else { return Ok(Vec::new()) };
        let stem = self.stem(save).doing("find the checkpoint")?;
        let (path, still_since) = (
            stem.with_extension("files"),
            self.still_since.map(|it| UNIX_EPOCH + Duration::from_nanos(it)),
        );
        let read = || match fs::read(&path)? {
            bytes if Some(hex::encode(Sha256::digest(&bytes))) == self.digest => {
                Ok(unpack::<Vec<SavedDirectory>>(&bytes)?)
            }
            _ => Err(io::Error::other("it has been changed, cut short or damaged")),
        };
        let all = read().doing(format_args!("read {}", path.display()))?.into_iter().enumerate();
        let resume = |(number, saved): (usize, SavedDirectory)| {
            let server = Server::new(saved.directory.into());
            let (top, mut handles, mut stale) = (&server.directory, HashMap::new(), HashMap::new());
            let action = format!("open the job's files in {} again", top.display());
            exports.admit(top).map_err(io::Error::other).doing(&action)?;
            for (index, file) in saved.files.iter().enumerate() {
                for (role, file) in
                    file.restore(top, &copy_of(&stem, number, index), still_since).doing(&action)?
                {
                    match role {
                        Role::Handle(handle) => drop(handles.insert(handle, Arc::new(file))),
                        Role::Stale(handle) => drop(stale.insert(handle, Arc::new(file))),
                        Role::Locks(owner) => server.locks.restore(owner, file).doing(&action)?,
                    }
                }
            }
            *lock(&server.tree) = Tree::restore(saved.tree, handles, |path| {
                let found =
                    descend(top, path.iter().map(|(name, it)| (&**name, it.is_directory())));
                found.and_then(fstat).ok().map(|found| Identity::of(&found))
            });
            lock(&server.tree).stale = stale;
            Ok((server, saved.waiting))
        };
        all.map(resume).collect()
    }
}

fn save_directory(server: &Server, copy: impl Fn(usize) -> PathBuf) -> io::Result<SavedDirectory> {
    let (tree, top) = (lock(&server.tree), server.directory.canonicalize()?);
    let handles = tree.handles().map(|(handle, file)| (Role::Handle(handle), file));
    let stale = tree.stale.iter().map(|(handle, file)| (Role::Stale(*handle), file.clone()));
    let of_locks =
        server.locks.descriptions().into_iter().map(|(owner, file)| (Role::Locks(owner), file));
    let mut by_file: HashMap<Identity, Vec<(Role, Arc<File>)>> = HashMap::new();
    for (role, file) in handles.chain(stale).chain(of_locks) {
        // A file that its own server has lost is stale now, and will be then.
        if let Ok(found) = fstat(&file) {
            by_file.entry(Identity::of(&found)).or_default().push((role, file));
        }
    }
    let files =
        by_file.values().enumerate().map(|(index, it)| OpenFile::save(it, &top, &copy(index)));
    Ok(SavedDirectory {
        directory: server.directory.clone().into(),
        tree: tree.save(),
        files: files.collect::<io::Result<_>>()?,
        waiting: server.locks.waiting(),
    })
}
