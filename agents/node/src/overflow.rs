//! Where a log's pieces go: to the master and, once that has no room for them, to a file of the
//! job's owner.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use topcluster_model::{JobId, Stream};
use topcluster_protocol::node::Call;
use topcluster_protocol::staging::{HostTask, OutputPiece};

use crate::error::{Cannot, Doing};
use crate::uplink::{CallError, Uplink};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SaveError {
    #[error("the job's owner has no home")]
    NoHome,
    #[error("the master no longer has its beginning")]
    BeginningLost,
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Write(#[from] Cannot),
}

/// What happens to the rest of a log once the master refuses it.
pub(crate) enum Overflow {
    Dropped,
    /// The payload already writes the log to this file, which outlasts the job.
    InFile(PathBuf),
    Moved(Fallback),
}

/// Where output is saved when the master has no room for it.
#[derive(Clone)]
pub(crate) struct Fallback {
    pub(crate) job: JobId,
    /// A directory that outlasts the job. The default is the owner's home on the host.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) is_in_guest: bool,
    pub(crate) loss: Arc<OnceLock<String>>,
}

pub(crate) struct Destination {
    uplink: Uplink,
    stream: Stream,
    source: String,
    overflow: Overflow,
    stage: Stage,
    /// Keeps the file apart from those of other attempts and other sites.
    tag: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Master,
    Fallback,
    Closed,
}

impl Destination {
    pub(crate) fn new(uplink: &Uplink, stream: Stream, source: &str, overflow: Overflow) -> Self {
        let tag = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) as u16;
        let (uplink, source) = (uplink.clone(), source.into());
        Self { uplink, stream, source, overflow, stage: Stage::Master, tag }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    /// Pieces must come in their order.
    pub(crate) async fn write(&mut self, offset: u64, data: Bytes) {
        let mut refusal = None;
        if self.stage == Stage::Master {
            let (stream, source) = (self.stream, self.source.clone());
            let write = Call::WriteLog { stream, source, offset, data: data.clone() };
            let Err(reason) = self.uplink.call(write).await else { return };
            refusal = Some(reason.to_string());
        }
        let note = match (&self.overflow, refusal) {
            (Overflow::Moved(fallback), refusal) if !self.is_closed() => {
                self.stage = Stage::Fallback;
                let moved = async {
                    if let Some(refusal) = refusal {
                        self.move_to(fallback, &refusal, offset).await?;
                    }
                    self.save(fallback, offset, data).await
                };
                let Err(cause) = moved.await else { return };
                let loss = format!("its {} is lost from byte {offset} on: {cause}", self.stream);
                let _ = fallback.loss.set(loss.clone());
                format!("the master takes no more, and {loss}")
            }
            (Overflow::InFile(path), Some(refusal)) => {
                format!("{refusal}; all of it is in {}", path.display())
            }
            (_, Some(refusal)) => refusal,
            (_, None) => return,
        };
        self.close(note).await;
        self.stage = Stage::Closed;
    }

    async fn close(&self, note: String) {
        let (stream, source) = (self.stream, self.source.clone());
        let _ = self.uplink.call(Call::CloseLog { stream, source, note }).await;
    }

    /// Only the master still has the first `length` bytes, so they are fetched back.
    async fn move_to(
        &self,
        fallback: &Fallback,
        refusal: &str,
        length: u64,
    ) -> Result<(), SaveError> {
        let path = self.save(fallback, 0, Bytes::new()).await?;
        self.close(format!("{refusal}; all of it is in {path}")).await;
        let mut offset = 0;
        while offset < length {
            let (stream, source) = (self.stream, self.source.clone());
            let mut data = self.uplink.call(Call::ReadLog { stream, source, offset }).await?;
            data.truncate(usize::try_from(length - offset).unwrap_or(usize::MAX));
            if data.is_empty() {
                return Err(SaveError::BeginningLost);
            }
            let next = offset + data.len() as u64;
            self.save(fallback, offset, data).await?;
            offset = next;
        }
        Ok(())
    }

    async fn save(
        &self,
        fallback: &Fallback,
        offset: u64,
        data: Bytes,
    ) -> Result<String, SaveError> {
        let piece =
            OutputPiece { job: fallback.job, tag: self.tag, stream: self.stream, offset, data };
        let path = if fallback.is_in_guest && fallback.directory.is_none() {
            self.uplink.host_task(HostTask::SaveOutput(piece)).await?
        } else {
            let directory = fallback.directory.clone();
            let saved = tokio::task::spawn_blocking(move || save(directory.as_deref(), &piece));
            saved.await.doing("save the output")??
        };
        Ok(String::from_utf8_lossy(&path).into())
    }
}

/// Writes to `directory` or else the home, and returns the file's path. A repeat is harmless.
pub(crate) fn save(directory: Option<&Path>, piece: &OutputPiece) -> Result<Bytes, SaveError> {
    let OutputPiece { job, tag, stream, offset, data } = piece;
    let directory = directory.map(Path::to_owned).or_else(std::env::home_dir);
    let directory = directory.ok_or(SaveError::NoHome)?;
    let path = directory.join(format!("topcluster-{job}-{tag:04x}.{stream}"));
    let mut options = File::options();
    options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let written = options.open(&path).and_then(|file| {
        file.write_all_at(data, *offset)?;
        // A file server may tell only now that a quota is used up.
        file.sync_data()
    });
    let path = path.display().to_string();
    written.doing(format_args!("write {path}"))?;
    Ok(path.into())
}
