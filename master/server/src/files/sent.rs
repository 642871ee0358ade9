//! Files that users send along with their jobs: `sent/OWNER/SHA256`. Nobody else's job reads them.
//!
//! A submission renews the time of each file that it names. So one that is older than all of its
//! owner's open jobs is of no more use.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use topcluster_engine::Time;
use topcluster_model::Name;
use topcluster_protocol::node::CHUNK_BYTES;

use super::FileError;
use super::totals::{Total, Totals};
use crate::config::Config;
use crate::logs::read_at;
use crate::room;

/// How long a file waits for the job that names it.
const GRACE: Duration = Duration::from_secs(3600);
/// Between two looks at the room that is left, which other uploads use up too.
const STRIDE_BYTES: u64 = 16 << 20;

/// The uploads of one user. All of it blocks.
pub(crate) struct Sent {
    directory: PathBuf,
    /// Absent for `run`, whose user has the disk anyway.
    max_mib: Option<u64>,
    totals: Totals,
}

fn top(config: &Config) -> PathBuf {
    config.state_dir.join("sent")
}

impl Sent {
    pub(crate) fn of(config: &Config, totals: &Totals, owner: &str) -> Self {
        Self {
            directory: top(config).join(hex::encode(owner)),
            max_mib: config.max_files_mib(),
            totals: totals.clone(),
        }
    }

    pub(crate) fn path(&self, sha256: &str) -> io::Result<PathBuf> {
        let digest = hex::decode(sha256).ok().filter(|bytes| bytes.len() == Sha256::output_size());
        Ok(self.directory.join(hex::encode(digest.ok_or(ErrorKind::NotFound)?)))
    }

    pub(crate) fn open(&self, sha256: &str) -> io::Result<File> {
        File::open(self.path(sha256)?)
    }

    /// Returns its digest.
    pub(crate) fn put(&self, contents: impl Read) -> Result<String, FileError> {
        fs::create_dir_all(&self.directory)?;
        let mut draft = NamedTempFile::new_in(&self.directory)?;
        self.totals.changed(&self.directory, 1, 0);
        let received = self.receive(contents, draft.as_file_mut());
        let length = draft.as_file().metadata()?.len();
        let is_new = |sha256: &String| !self.directory.join(sha256).exists();
        if !received.as_ref().is_ok_and(is_new) {
            self.totals.changed(&self.directory, -1, -length.cast_signed());
        }
        let sha256 = received?;
        draft.persist(self.directory.join(&sha256)).map_err(io::Error::from)?;
        File::open(&self.directory)?.sync_all()?;
        Ok(sha256)
    }

    fn receive(&self, contents: impl Read, draft: &mut File) -> Result<String, FileError> {
        let mut contents = BufReader::with_capacity(CHUNK_BYTES, contents);
        loop {
            let before = draft.stream_position()?;
            let copied = io::copy(&mut (&mut contents).take(STRIDE_BYTES), draft);
            let added = draft.stream_position()? - before;
            self.totals.changed(&self.directory, 0, added.cast_signed());
            if copied? == 0 {
                break;
            }
            self.has_room()?;
        }
        let mut hasher = Sha256::new();
        draft.rewind()?;
        io::copy(draft, &mut hasher)?;
        draft.sync_all()?;
        Ok(hex::encode(hasher.finalize()))
    }

    fn has_room(&self) -> Result<(), FileError> {
        let Some(max_mib) = self.max_mib else { return Ok(()) };
        let Total { files, bytes } = self.totals.of(&self.directory);
        if bytes > max_mib.saturating_mul(1 << 20) {
            return Err(FileError::TooMuchSent(max_mib));
        }
        let weight = bytes + files * room::ENTRY_BYTES;
        Ok(room::check_share(&self.directory, weight)?)
    }

    pub(crate) fn renew(&self, sha256: &str) -> io::Result<()> {
        self.open(sha256)?.set_modified(SystemTime::now())
    }

    pub(crate) fn read(&self, sha256: &str, offset: u64) -> io::Result<Vec<u8>> {
        read_at(self.open(sha256)?, offset, CHUNK_BYTES as u64)
    }
}

/// `oldest` has when each owner's oldest open job was submitted.
pub(crate) fn prune_uploads(config: &Config, oldest: &HashMap<Name, Time>) {
    let oldest = oldest
        .iter()
        .map(|(owner, time)| (hex::encode(&**owner), SystemTime::UNIX_EPOCH + time.since_epoch()));
    prune(&top(config), &oldest.collect(), SystemTime::now());
}

/// `oldest` has, by the name of each owner's directory, when the oldest open job was submitted.
fn prune(top: &std::path::Path, oldest: &HashMap<String, SystemTime>, now: SystemTime) {
    for owner in fs::read_dir(top).into_iter().flatten().flatten() {
        let needed_since =
            *oldest.get(&*owner.file_name().to_string_lossy()).unwrap_or(&now) - GRACE;
        for file in fs::read_dir(owner.path()).into_iter().flatten().flatten() {
            if file
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time < needed_since)
            {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_lasts_while_its_owner_has_a_job_that_may_name_it() {
        let top = tempfile::tempdir().unwrap();
        let sent =
            Sent { directory: top.path().join("a"), max_mib: Some(1), totals: Totals::default() };
        let sha256 = sent.put(&b"text"[..]).unwrap();
        let (now, next_week) = (SystemTime::now(), SystemTime::now() + 168 * GRACE);
        prune(top.path(), &HashMap::new(), now);
        prune(top.path(), &HashMap::from([("a".into(), now)]), next_week);
        assert_eq!(sent.read(&sha256, 1).unwrap(), b"ext");
        prune(top.path(), &HashMap::from([("b".into(), now)]), next_week);
        assert_eq!(sent.renew(&sha256).unwrap_err().kind(), ErrorKind::NotFound);
    }

    #[test]
    fn an_endless_upload_is_cut_off_and_leaves_nothing() {
        let top = tempfile::tempdir().unwrap();
        let sent =
            Sent { directory: top.path().into(), max_mib: Some(1), totals: Totals::default() };
        assert!(matches!(sent.put(io::repeat(0)).unwrap_err(), FileError::TooMuchSent(_)));
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 0);
        for _ in 0..3 {
            sent.put(&[0; 400_000][..]).unwrap();
        }
        assert_eq!(sent.totals.of(top.path()), Total { files: 1, bytes: 400_000 });
    }
}
