//! Files that a job leaves for `fetch`: `logs/JOB/ATTEMPT.kept/INDEX.KIND`, forgotten with its logs.
//! INDEX is the transfer's place in the job's staging, so no name on the master is a user's.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use topcluster_model::AttemptId;
use topcluster_model::staging::FileKind;

use super::{FileError, Totals};
use crate::config::Config;
use crate::logs::Logs;
use crate::room;

const KINDS: [(FileKind, &str); 3] =
    [(FileKind::File, "file"), (FileKind::Executable, "executable"), (FileKind::Directory, "tar")];

/// The kept files of one attempt. All of it blocks.
pub(crate) struct Kept {
    directory: PathBuf,
    /// Absent for `run`, whose user has the disk anyway.
    max_mib: Option<u64>,
    logs: Logs,
    totals: Totals,
}

impl Kept {
    pub(crate) fn of(config: &Config, totals: &Totals, logs: Logs, attempt: AttemptId) -> Self {
        let directory = logs.directory.join(format!("{}/{}.kept", attempt.job, attempt.number));
        Self { directory, max_mib: config.max_files_mib(), logs, totals: totals.clone() }
    }

    /// Nothing unless it is whole.
    pub(crate) fn open(&self, index: u16) -> Option<(FileKind, File)> {
        KINDS.iter().find_map(|(kind, word)| {
            Some((*kind, File::open(self.directory.join(format!("{index}.{word}"))).ok()?))
        })
    }

    /// Writing the same piece twice does no harm. An empty one ends the file.
    pub(crate) fn write(
        &self,
        owner: &str,
        index: u16,
        kind: FileKind,
        offset: u64,
        data: &[u8],
    ) -> Result<(), FileError> {
        if self.open(index).is_some() {
            return Ok(());
        }
        let partial = self.directory.join(format!("{index}.partial"));
        let length = partial.metadata().map_or(0, |found| found.len());
        if offset > length {
            return Err(FileError::PieceMissing);
        }
        let end = length.max(offset + data.len() as u64);
        let written = self.has_room(end - length).and_then(|()| {
            self.logs.claim(owner, &partial, end)?;
            Ok(self.put(&partial, kind, offset, data)?)
        });
        match written {
            Ok(()) => self.totals.changed(&self.directory, 0, (end - length).cast_signed()),
            Err(_) => {
                self.logs.shares.iter().for_each(|it| it.give_back(owner, room::weight(&partial)));
                let _ = fs::remove_file(partial);
                self.totals.changed(&self.directory, 0, -length.cast_signed());
            }
        }
        written
    }

    fn put(&self, partial: &Path, kind: FileKind, offset: u64, data: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let file = File::options().write(true).create(true).truncate(false).open(partial)?;
        if data.is_empty() {
            let word = KINDS.iter().find(|(known, _)| *known == kind).map_or("", |(_, word)| word);
            file.sync_all()?;
            fs::rename(partial, partial.with_extension(word))?;
            return File::open(&self.directory)?.sync_all();
        }
        file.write_all_at(data, offset)
    }

    fn has_room(&self, bytes: u64) -> Result<(), FileError> {
        let Some(max_mib) = self.max_mib else { return Ok(()) };
        if self.totals.of(&self.directory).bytes + bytes > max_mib.saturating_mul(1 << 20) {
            return Err(FileError::TooMuchKept(max_mib));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_appears_when_it_is_whole_and_only_within_the_limit() {
        let directory = tempfile::tempdir().unwrap();
        let kept = Kept {
            directory: directory.path().into(),
            max_mib: Some(1),
            logs: Logs::under(directory.path()),
            totals: Totals::default(),
        };
        let write = |index, offset, data: &[u8]| {
            kept.write("al", index, FileKind::Executable, offset, data)
        };
        for (offset, data) in [(0, "ab"), (2, "cd"), (0, "ab"), (4, ""), (4, "")] {
            write(0, offset, data.as_bytes()).unwrap();
        }
        let (kind, file) = kept.open(0).unwrap();
        assert_eq!((kind, &*io::read_to_string(file).unwrap()), (FileKind::Executable, "abcd"));

        write(1, 0, b"a").unwrap();
        assert!(kept.open(1).is_none());
        assert!(write(1, 1 << 40, b"a").is_err());
        assert!(write(1, 1, &[0; 1 << 20]).unwrap_err().to_string().contains("keeps 1 MiB"));
    }
}
