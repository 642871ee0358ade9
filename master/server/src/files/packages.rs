//! Packages for nodes, which need no network of their own: the master downloads each once.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use topcluster_addl::Package;
use topcluster_fetch::{DownloadError, download};
use topcluster_model::JobId;

use super::eviction::read_piece;
use crate::config::Config;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PackageError {
    #[error("`{0}` is not a SHA-256 digest")]
    BadDigest(String),
    #[error("the upload has the SHA-256 digest {0}")]
    Mismatch(String),
    #[error(transparent)]
    Download(#[from] DownloadError),
    #[error("the master's package store: {0}")]
    Io(#[from] io::Error),
}

/// Held by whoever is fetching a package, so that the others wait and do not fetch it too.
type FetchLock = tokio::sync::Mutex<()>;

#[derive(Clone)]
pub(crate) struct Packages {
    config: Arc<Config>,
    locks: Arc<Mutex<HashMap<PathBuf, Weak<FetchLock>>>>,
}

/// The directory for files that serve one job only. It is removed when the job ends.
pub(crate) fn scratch_directory(config: &Config, job: JobId) -> PathBuf {
    config.state_dir.join("scratch").join(job.to_string())
}

impl Packages {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self { config, locks: Arc::default() }
    }

    pub(crate) fn path(&self, sha256: &str) -> Result<PathBuf, PackageError> {
        let digest = hex::decode(sha256).ok().filter(|bytes| bytes.len() == Sha256::output_size());
        let digest = digest.ok_or_else(|| PackageError::BadDigest(sha256.into()))?;
        Ok(self.config.state_dir.join("packages").join(hex::encode(digest)))
    }

    pub(crate) async fn read(
        &self,
        job: JobId,
        package: Package,
        offset: u64,
    ) -> Result<Vec<u8>, PackageError> {
        // Without a checksum, nothing says that the URL will have the same file tomorrow.
        let path = match &package.sha256 {
            Some(sha256) => self.path(sha256)?,
            None => scratch_directory(&self.config, job)
                .join(hex::encode(Sha256::digest(package.urls.join("\n")))),
        };
        let lock = self.fetch_lock(&path).lock_owned().await;
        let read = move || {
            if !path.exists() {
                let mut file = temporary_beside(&path)?;
                download(&package, file.as_file_mut())?;
                keep(file, &path)?;
            }
            drop(lock);
            Ok(read_piece(&path, offset)?)
        };
        spawn_blocking(read).await.map_err(io::Error::from)?
    }

    fn fetch_lock(&self, path: &Path) -> Arc<FetchLock> {
        let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        locks.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.insert(path.into(), Arc::downgrade(&lock));
            lock
        })
    }

    /// Stores what an admin uploads, if it has the digest that it claims. Blocks.
    pub(crate) fn put(
        &self,
        sha256: &str,
        mut contents: impl io::Read,
    ) -> Result<(), PackageError> {
        let path = self.path(sha256)?;
        let mut file = temporary_beside(&path)?;
        io::copy(&mut contents, &mut file)?;
        file.rewind()?;
        let mut hasher = Sha256::new();
        io::copy(&mut file, &mut hasher)?;
        let found = hex::encode(hasher.finalize());
        if !found.eq_ignore_ascii_case(sha256) {
            return Err(PackageError::Mismatch(found));
        }
        Ok(keep(file, &path)?)
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    NamedTempFile::new_in(directory)
}

fn keep(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
