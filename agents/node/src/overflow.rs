//! Where a log's pieces go: to the master and, once that has no room for them, to a file of the
//! job's owner.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use topcluster_model::{JobId, Stream};
use topcluster_protocol::node::Call;
use topcluster_protocol::staging::{Errand, OutputPiece, Setback};
use topcluster_protocol::unpack;

use crate::uplink::Uplink;

/// What becomes of a log that the master takes no more of.
pub(crate) enum Overflow {
    Dropped,
    /// The payload writes it to this file, which outlasts the job.
    InFile(PathBuf),
    Moved(Refuge),
}

/// Where a job's output can stay.
#[derive(Clone)]
pub(crate) struct Refuge {
    pub(crate) job: JobId,
    /// Without one that outlasts the job, it is the owner's home on the host.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) is_in_guest: bool,
    /// Why some of the output is nowhere.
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
    Refuge,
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
            refusal = Some(reason);
        }
        match (&self.overflow, refusal) {
            (Overflow::Moved(refuge), refusal) if !self.is_closed() => {
                self.stage = Stage::Refuge;
                let moved = async {
                    if let Some(refusal) = refusal {
                        self.move_to(refuge, &refusal, offset).await?;
                    }
                    self.save(refuge, offset, data).await
                };
                if let Err(cause) = moved.await {
                    let loss =
                        format!("its {} is lost from byte {offset} on: {cause}", self.stream);
                    self.close(format!("the master takes no more, and {loss}")).await;
                    let _ = refuge.loss.set(loss);
                    self.stage = Stage::Closed;
                }
            }
            (Overflow::InFile(path), Some(refusal)) => {
                self.close(format!("{refusal}; all of it is in {}", path.display())).await;
                self.stage = Stage::Closed;
            }
            (_, Some(refusal)) => {
                self.close(refusal).await;
                self.stage = Stage::Closed;
            }
            (_, None) => {}
        }
    }

    async fn close(&self, note: String) {
        let (stream, source) = (self.stream, self.source.clone());
        let _ = self.uplink.call(Call::CloseLog { stream, source, note }).await;
    }

    /// Only the master still has the first `length` bytes, so they are fetched back.
    async fn move_to(&self, refuge: &Refuge, refusal: &str, length: u64) -> Result<(), String> {
        let path = self.save(refuge, 0, Bytes::new()).await?;
        self.close(format!("{refusal}; all of it is in {path}")).await;
        let mut offset = 0;
        while offset < length {
            let (stream, source) = (self.stream, self.source.clone());
            let mut data = self.uplink.call(Call::ReadLog { stream, source, offset }).await?;
            data.truncate(usize::try_from(length - offset).unwrap_or(usize::MAX));
            if data.is_empty() {
                return Err("the master no longer has its beginning".into());
            }
            let next = offset + data.len() as u64;
            self.save(refuge, offset, data).await?;
            offset = next;
        }
        Ok(())
    }

    /// Returns the file's path.
    async fn save(&self, refuge: &Refuge, offset: u64, data: Bytes) -> Result<String, String> {
        let piece =
            OutputPiece { job: refuge.job, tag: self.tag, stream: self.stream, offset, data };
        let path = if refuge.is_in_guest && refuge.directory.is_none() {
            let reply = self.uplink.call(Call::Errand(Errand::SaveOutput(piece))).await?;
            let outcome: Result<Bytes, Setback> = unpack(&reply).map_err(|it| it.to_string())?;
            outcome.map_err(|setback| setback.message)?
        } else {
            let directory = refuge.directory.clone();
            let saved = tokio::task::spawn_blocking(move || save(directory.as_deref(), &piece));
            saved.await.map_err(io::Error::from).flatten().map_err(|error| error.to_string())?
        };
        Ok(String::from_utf8_lossy(&path).into())
    }
}

/// Into `directory`, or else the home. Saving a piece twice does no harm. Returns the file's path.
pub(crate) fn save(directory: Option<&Path>, piece: &OutputPiece) -> io::Result<Bytes> {
    let OutputPiece { job, tag, stream, offset, data } = piece;
    let directory = directory.map(Path::to_owned).or_else(std::env::home_dir);
    let directory = directory.ok_or_else(|| io::Error::other("the job's owner has no home"))?;
    let path = directory.join(format!("topcluster-{job}-{tag:04x}.{stream}"));
    let mut options = File::options();
    options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let written = options.open(&path).and_then(|file| {
        file.write_all_at(data, *offset)?;
        // A file server may tell only now that a quota is used up.
        file.sync_data()
    });
    let path = path.display().to_string();
    written.map_err(|cause| io::Error::other(format!("cannot write {path}: {cause}")))?;
    Ok(path.into())
}
