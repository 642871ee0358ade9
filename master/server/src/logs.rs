//! Jobs' output on the master's disk: `logs/JOB/ATTEMPT.STREAM`, and for what ADDL steps printed
//! `logs/JOB/ATTEMPT.deploy.RANK.SOURCE`. All of it blocks.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use topcluster_model::{AttemptId, NodeId, Stream};

const READ_BYTES: u64 = 256 << 10;
/// How much of each deployment's end is shown.
const DEPLOY_TAIL_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Logs {
    pub(crate) directory: PathBuf,
    pub(crate) max_bytes: u64,
    pub(crate) durable: bool,
}

impl Logs {
    pub(crate) fn under(state_dir: &Path) -> Self {
        Self { directory: state_dir.join("logs"), max_bytes: u64::MAX, durable: true }
    }

    fn path(&self, attempt: AttemptId, stream: Stream) -> PathBuf {
        self.directory.join(attempt.job.to_string()).join(format!("{}.{stream}", attempt.number))
    }

    /// Writing the same piece twice does no harm. `source` must be fit for a file name.
    pub(crate) fn write(
        &self,
        node: NodeId,
        stream: Stream,
        source: &str,
        offset: u64,
        data: &[u8],
    ) -> io::Result<()> {
        let mut path = self.path(node.attempt, stream);
        if stream == Stream::Deploy {
            path.as_mut_os_string().push(format!(".{}.{source}", node.rank));
        }
        let Some(room) = self.max_bytes.checked_sub(offset) else { return Ok(()) };
        fs::create_dir_all(self.directory.join(node.attempt.job.to_string()))?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let kept = &data[..data.len().min(usize::try_from(room).unwrap_or(usize::MAX))];
        file.write_all_at(kept, offset)?;
        if kept.len() < data.len() {
            let notice = format!("\n[the site keeps only {} MiB of a log]\n", self.max_bytes >> 20);
            file.write_all_at(notice.as_bytes(), self.max_bytes)?;
        }
        if self.durable { file.sync_data() } else { Ok(()) }
    }

    pub(crate) fn length(&self, attempt: AttemptId, stream: Stream) -> u64 {
        self.path(attempt, stream).metadata().map_or(0, |file| file.len())
    }

    /// The next piece of a payload's output; empty at the end of what there is.
    pub(crate) fn read(
        &self,
        attempt: AttemptId,
        stream: Stream,
        offset: u64,
    ) -> io::Result<Vec<u8>> {
        match File::open(self.path(attempt, stream)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            file => read_at(file?, offset, READ_BYTES),
        }
    }

    /// Every node's deployment logs in the order in which they were last written.
    pub(crate) fn deployments(&self, attempt: AttemptId) -> io::Result<Vec<Deployment>> {
        let entries = match fs::read_dir(self.directory.join(attempt.job.to_string())) {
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
            let text = read_at(File::open(entry.path())?, offset, DEPLOY_TAIL_BYTES)?;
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

    fn written(max_bytes: u64, pieces: &[(u64, &str)]) -> String {
        let directory = tempfile::tempdir().unwrap();
        let logs = Logs { directory: directory.path().into(), max_bytes, durable: false };
        let attempt: AttemptId = "3.1".parse().unwrap();
        for (offset, text) in pieces {
            logs.write(attempt.node(0), Stream::Stdout, "", *offset, text.as_bytes()).unwrap();
        }
        String::from_utf8(logs.read(attempt, Stream::Stdout, 0).unwrap()).unwrap()
    }

    #[test]
    fn a_repeated_piece_appears_once() {
        assert_eq!(written(100, &[(0, "ab"), (2, "cd"), (2, "cd")]), "abcd");
    }

    #[test]
    fn a_log_past_the_limit_is_cut_and_says_so() {
        let text = written(3, &[(0, "ab"), (2, "cd"), (4, "ef")]);
        assert_eq!(text, "abc\n[the site keeps only 0 MiB of a log]\n");
    }
}
