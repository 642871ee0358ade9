//! Jobs' output on the master's disk: `logs/JOB/ATTEMPT.STREAM`, and for what ADDL steps printed
//! `logs/JOB/ATTEMPT.deploy.RANK.SOURCE`. A log that was cut short has a file `note.NAME` beside it,
//! which readers get as its last line. All of it blocks.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use topcluster_model::{AttemptId, JobId, NodeId, Stream};

use crate::room::{self, ENTRY_BYTES, OverShare, Shares};

const READ_BYTES: u64 = 256 << 10;
/// How much of each deployment's end is shown.
const DEPLOY_TAIL_BYTES: u64 = 1 << 20;
const MAX_NOTE_CHARACTERS: usize = 5000;

#[derive(Clone)]
pub(crate) struct Logs {
    pub(crate) directory: PathBuf,
    pub(crate) max_bytes: u64,
    pub(crate) durable: bool,
    /// Absent for `run`, whose user has the disk anyway.
    pub(crate) shares: Option<Shares>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("the site keeps only {0} MiB of a log")]
    TooLong(u64),
    #[error("the log is closed")]
    Closed,
    #[error(transparent)]
    OverShare(#[from] OverShare),
    #[error("on the master: {0}")]
    Io(#[from] io::Error),
}

/// One of a node's logs. `source` must be fit for a file name.
pub(crate) struct LogName {
    pub(crate) node: NodeId,
    pub(crate) stream: Stream,
    pub(crate) source: String,
}

fn note_of(log: &Path) -> PathBuf {
    log.with_file_name(format!("note.{}", log.file_name().unwrap_or_default().display()))
}

fn length(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.len())
}

impl Logs {
    pub(crate) fn under(state_dir: &Path) -> Self {
        Self { directory: state_dir.join("logs"), max_bytes: u64::MAX, durable: true, shares: None }
    }

    fn of_job(&self, job: JobId) -> PathBuf {
        self.directory.join(job.to_string())
    }

    fn path(&self, attempt: AttemptId, stream: Stream) -> PathBuf {
        self.of_job(attempt.job).join(format!("{}.{stream}", attempt.number))
    }

    fn path_of(&self, LogName { node, stream, source }: &LogName) -> PathBuf {
        let mut path = self.path(node.attempt, *stream);
        if *stream == Stream::Deploy {
            path.as_mut_os_string().push(format!(".{}.{source}", node.rank));
        }
        path
    }

    /// Counts against the owner's share what it takes to make a job's file this long.
    pub(crate) fn claim(&self, owner: &str, file: &Path, end: u64) -> Result<(), OverShare> {
        let Some(shares) = &self.shares else { return Ok(()) };
        let new_entries = file.ancestors().take_while(|path| !path.exists()).count();
        let bytes = end.saturating_sub(length(file).unwrap_or(0));
        let present = file.ancestors().nth(new_entries).unwrap_or(file);
        shares.claim(owner, present, bytes.saturating_add(new_entries as u64 * ENTRY_BYTES))
    }

    pub(crate) fn check_share(&self, owner: &str) -> Result<(), OverShare> {
        self.shares.as_ref().map_or(Ok(()), |shares| shares.check(owner, &self.directory, 0))
    }

    /// Writing the same piece twice does no harm.
    pub(crate) fn write(
        &self,
        owner: &str,
        name: &LogName,
        offset: u64,
        data: &[u8],
    ) -> Result<(), WriteError> {
        let (path, too_long) = (self.path_of(name), WriteError::TooLong(self.max_bytes >> 20));
        if note_of(&path).exists() {
            return Err(WriteError::Closed);
        }
        let Some(room) = self.max_bytes.checked_sub(offset) else { return Err(too_long) };
        let kept = &data[..data.len().min(usize::try_from(room).unwrap_or(usize::MAX))];
        self.claim(owner, &path, offset + kept.len() as u64)?;
        self.put(name, &path, offset, kept, false)?;
        if kept.len() < data.len() { Err(too_long) } else { Ok(()) }
    }

    /// A later note replaces an earlier one.
    pub(crate) fn close(&self, name: &LogName, note: &str) -> io::Result<()> {
        let note: String =
            note.chars().filter(|c| !c.is_control()).take(MAX_NOTE_CHARACTERS).collect();
        self.put(name, &note_of(&self.path_of(name)), 0, format!("\n[{note}]\n").as_bytes(), true)
    }

    fn put(
        &self,
        name: &LogName,
        path: &Path,
        offset: u64,
        data: &[u8],
        truncate: bool,
    ) -> io::Result<()> {
        fs::create_dir_all(self.of_job(name.node.attempt.job))?;
        let file = File::options().write(true).create(true).truncate(truncate).open(path)?;
        file.write_all_at(data, offset)?;
        if self.durable { file.sync_data() } else { Ok(()) }
    }

    /// With its note.
    pub(crate) fn length(&self, attempt: AttemptId, stream: Stream) -> u64 {
        let path = self.path(attempt, stream);
        length(&path).unwrap_or(0) + length(&note_of(&path)).unwrap_or(0)
    }

    /// The next piece of a payload's output; empty at the end of what there is.
    pub(crate) fn read(
        &self,
        attempt: AttemptId,
        stream: Stream,
        offset: u64,
    ) -> io::Result<Vec<u8>> {
        let path = self.path(attempt, stream);
        // Looked for first: a log that has a note grows no more.
        let note = fs::read(note_of(&path)).unwrap_or_default();
        match offset.checked_sub(length(&path).unwrap_or(0)) {
            Some(past) => Ok(note.into_iter().skip(past as usize).collect()),
            None => read_at(File::open(path)?, offset, READ_BYTES),
        }
    }

    /// Why each of a payload's logs was cut short, and where its output is.
    pub(crate) fn notes(&self, attempt: AttemptId) -> Vec<String> {
        let note = |stream| {
            let note = fs::read_to_string(note_of(&self.path(attempt, stream))).ok()?;
            Some(format!("Its {stream} log is cut: {}", note.trim_matches(['\n', '[', ']'])))
        };
        [Stream::Stdout, Stream::Stderr].into_iter().filter_map(note).collect()
    }

    /// The jobs that have files here.
    pub(crate) fn jobs(&self) -> Vec<JobId> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// For files that an earlier run of the master wrote.
    pub(crate) fn count(&self, owner: &str, job: JobId) {
        self.shares.iter().for_each(|shares| shares.add(owner, room::weight(&self.of_job(job))));
    }

    pub(crate) fn remove(&self, owner: &str, job: JobId) {
        let directory = self.of_job(job);
        self.shares.iter().for_each(|shares| shares.give_back(owner, room::weight(&directory)));
        let _ = fs::remove_dir_all(directory);
    }

    /// For a job that is not on record, since the master stopped as it was forgetting it or has been
    /// restored from a backup.
    pub(crate) fn remove_stray(&self, job: JobId, keep: Duration) {
        if room::is_idle_for(&self.of_job(job), keep) {
            let _ = fs::remove_dir_all(self.of_job(job));
        }
    }

    /// Every node's deployment logs in the order in which they were last written.
    pub(crate) fn deployments(&self, attempt: AttemptId) -> io::Result<Vec<Deployment>> {
        let entries = match fs::read_dir(self.of_job(attempt.job)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let prefix = format!("{}.{}.", attempt.number, Stream::Deploy);
        let mut found = Vec::new();
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let parts = name.strip_prefix(&prefix).and_then(|rest| rest.split_once('.'));
            let Some((Ok(rank), source)) = parts.map(|(rank, source)| (rank.parse(), source))
            else {
                continue;
            };
            let metadata = entry.metadata()?;
            let offset = metadata.len().saturating_sub(DEPLOY_TAIL_BYTES);
            let mut text = read_at(File::open(entry.path())?, offset, DEPLOY_TAIL_BYTES)?;
            text.extend(fs::read(note_of(&entry.path())).unwrap_or_default());
            found.push((metadata.modified()?, Deployment { rank, source: source.into(), text }));
        }
        found.sort_by_key(|(modified, deployment)| (deployment.rank, *modified));
        Ok(found.into_iter().map(|(_, deployment)| deployment).collect())
    }
}

pub(crate) struct Deployment {
    pub(crate) rank: usize,
    pub(crate) source: String,
    pub(crate) text: Vec<u8>,
}

/// Less than `length` only at the file's end.
pub(crate) fn read_at(mut file: File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(offset))?;
    let mut data = Vec::new();
    file.take(length).read_to_end(&mut data)?;
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logs(state_dir: &Path, max_bytes: u64) -> (Logs, LogName) {
        let node = "3.1".parse::<AttemptId>().unwrap().node(0);
        let logs = Logs { max_bytes, shares: Some(Shares::default()), ..Logs::under(state_dir) };
        (logs, LogName { node, stream: Stream::Stdout, source: "3".into() })
    }

    fn text(logs: &Logs, name: &LogName) -> String {
        let mut text = Vec::new();
        while (text.len() as u64) < logs.length(name.node.attempt, name.stream) {
            text.extend(logs.read(name.node.attempt, name.stream, text.len() as u64).unwrap());
        }
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_repeated_piece_appears_once() {
        let directory = tempfile::tempdir().unwrap();
        let (logs, name) = logs(directory.path(), 100);
        for (offset, piece) in [(0, b"ab"), (2, b"cd"), (2, b"cd")] {
            logs.write("al", &name, offset, piece).unwrap();
        }
        assert_eq!(text(&logs, &name), "abcd");
    }

    #[test]
    fn a_piece_past_the_limit_is_refused_and_the_note_ends_the_log() {
        let directory = tempfile::tempdir().unwrap();
        let (logs, name) = logs(directory.path(), 3);
        logs.write("al", &name, 0, b"ab").unwrap();
        assert!(matches!(logs.write("al", &name, 2, b"cd"), Err(WriteError::TooLong(_))));
        logs.close(&name, "see /home/al/\u{1b}rest").unwrap();
        assert!(matches!(logs.write("al", &name, 0, b"x"), Err(WriteError::Closed)));
        assert_eq!(text(&logs, &name), "abc\n[see /home/al/rest]\n");
        assert_eq!(logs.notes(name.node.attempt), ["Its stdout log is cut: see /home/al/rest"]);
    }

    #[test]
    fn a_hole_counts_against_the_share_like_data() {
        let directory = tempfile::tempdir().unwrap();
        let (logs, name) = logs(directory.path(), u64::MAX);
        assert!(matches!(logs.write("al", &name, 1 << 60, b"a"), Err(WriteError::OverShare(_))));
    }
}
