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
use topcluster_jsdl::JobDescription;
use topcluster_model::staging::Source;
use topcluster_protocol::node::CHUNK_BYTES;

use super::totals::{Total, Totals};
use crate::config::Config;
use crate::logs::read_at;
use crate::master::{Master, Role};
use crate::room;
use crate::submission::{SubmitError, refused};

/// How long a file waits for the job that names it.
const GRACE: Duration = Duration::from_secs(3600);
const PRUNING_INTERVAL: Duration = Duration::from_secs(600);
/// Between two looks at the room that is left, which other uploads use up too.
const STRIDE_BYTES: u64 = 16 << 20;

/// One user's. All of it blocks.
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
    pub(crate) fn of(master: &Master, owner: &str) -> Self {
        Self {
            directory: top(&master.config).join(hex::encode(owner)),
            max_mib: (master.role == Role::Site).then_some(master.config.jobs.max_files_mib),
            totals: master.totals.clone(),
        }
    }

    fn open(&self, sha256: &str) -> io::Result<File> {
        let digest = hex::decode(sha256).ok().filter(|bytes| bytes.len() == Sha256::output_size());
        File::open(self.directory.join(hex::encode(digest.ok_or(ErrorKind::NotFound)?)))
    }

    /// Returns its digest.
    pub(crate) fn put(&self, contents: impl Read) -> io::Result<String> {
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
        draft.persist(self.directory.join(&sha256))?;
        File::open(&self.directory)?.sync_all()?;
        Ok(sha256)
    }

    fn receive(&self, contents: impl Read, draft: &mut File) -> io::Result<String> {
        let mut contents = BufReader::with_capacity(CHUNK_BYTES, contents);
        loop {
            let before = draft.stream_position()?;
            let copied = io::copy(&mut (&mut contents).take(STRIDE_BYTES), draft);
            let added = draft.stream_position()? - before;
            self.totals.changed(&self.directory, 0, added.cast_signed());
            if copied? == 0 {
                break;
            }
            self.has_room().map_err(|cause| {
                let advice = "name large ones by a path of the site or by a URL";
                io::Error::new(ErrorKind::QuotaExceeded, format!("{cause}; {advice}"))
            })?;
        }
        let mut hasher = Sha256::new();
        draft.rewind()?;
        io::copy(draft, &mut hasher)?;
        draft.sync_all()?;
        Ok(hex::encode(hasher.finalize()))
    }

    fn has_room(&self) -> Result<(), String> {
        let Some(max_mib) = self.max_mib else { return Ok(()) };
        let Total { files, bytes } = self.totals.of(&self.directory);
        if bytes > max_mib.saturating_mul(1 << 20) {
            return Err(format!(
                "the site keeps {max_mib} MiB of the files that one user sends along"
            ));
        }
        let weight = bytes + files * room::ENTRY_BYTES;
        room::check_share(&self.directory, weight).map_err(|error| error.to_string())
    }

    pub(crate) fn renew(&self, sha256: &str) -> io::Result<()> {
        self.open(sha256)?.set_modified(SystemTime::now())
    }

    pub(super) fn read(&self, sha256: &str, offset: u64) -> io::Result<Vec<u8>> {
        read_at(self.open(sha256)?, offset, CHUNK_BYTES as u64)
    }
}

/// Refuses a job that names a file of its submitter's which has not come with it.
pub(crate) fn require_uploads(job: &JobDescription) -> Result<(), SubmitError> {
    let missing = job.setup.staging.iter().find_map(|transfer| match &transfer.source {
        Some(Source::Submitter(path, None)) => Some(path),
        _ => None,
    });
    missing.map_or(Ok(()), |path| {
        let message =
            format!("{path:?} is a file of the submitter's, and is not among the `uploads`");
        Err(refused(0, message))
    })
}

pub(crate) async fn keep_pruning(master: Master) {
    loop {
        tokio::time::sleep(PRUNING_INTERVAL).await;
        let top = top(&master.config);
        if !top.exists() {
            continue;
        }
        let oldest = master.state.ask(|state| {
            let mut oldest = HashMap::new();
            for job in state.open_jobs() {
                let time = oldest.entry(job.demand.owner.clone()).or_insert(job.submitted);
                *time = job.submitted.min(*time);
            }
            let in_directory =
                |(owner, time): (topcluster_engine::Name, topcluster_engine::Time)| {
                    (hex::encode(&*owner), SystemTime::UNIX_EPOCH + time.since_epoch())
                };
            oldest.into_iter().map(in_directory).collect()
        });
        let Ok(oldest) = oldest.await else { return };
        let _ = tokio::task::spawn_blocking(move || prune(&top, &oldest, SystemTime::now())).await;
        master.totals.forget_all();
    }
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
        assert_eq!(sent.put(io::repeat(0)).unwrap_err().kind(), ErrorKind::QuotaExceeded);
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 0);
        for _ in 0..3 {
            sent.put(&[0; 400_000][..]).unwrap();
        }
        assert_eq!(sent.totals.of(top.path()), Total { files: 1, bytes: 400_000 });
    }
}
