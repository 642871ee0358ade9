//! A job's files on one node: staged in before its payload, and out after it.
//!
//! Every node stages in, but if nodes share a directory only the first does. Rank 0 stages out.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use topcluster_model::staging::{Creation, FileKind, Source, Target, Transfer};
use topcluster_model::{Exit, JobId};
use topcluster_protocol::node::{Call, Launch};
use topcluster_protocol::staging::FileCall;
use topcluster_transfer::{FileStream, inside};

use super::directory;
use super::error::JobError;
use super::transfers::Transfers;
use crate::error::{Cannot, Doing};

const CLEANUP_TIME: Duration = Duration::from_secs(1);
const FAILURES_NAMED: usize = 5;

#[derive(Clone)]
pub(super) struct Staging {
    pub(super) transfers: Transfers,
    pub(super) launch: Arc<Launch>,
    pub(super) working: PathBuf,
    pub(super) mounts: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
enum StageOutError {
    #[error(transparent)]
    System(#[from] Cannot),
    #[error("{0} (`topcluster fetch {1}` gets it)")]
    KeptOnMaster(Cannot, JobId),
    #[error("{0} (nor could it be kept: {1})")]
    Lost(Cannot, io::Error),
}

/// A file that tells the job's other nodes that this one stages into its directory.
pub(super) struct Claim(PathBuf);

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Staging {
    fn listed(&self) -> &[Transfer] {
        &self.launch.payload.setup.staging
    }

    fn base(&self, transfer: &Transfer) -> &Path {
        transfer.file_system.and_then(|place| self.mounts.get(place)).unwrap_or(&self.working)
    }

    pub(super) fn staged_executable(&self) -> Option<PathBuf> {
        let executable = self.working.join(&self.launch.payload.executable);
        let mut inputs = self.listed().iter().filter(|transfer| transfer.source.is_some());
        inputs.any(|it| self.base(it).join(&it.name) == executable).then_some(executable)
    }

    /// The claims must last until all nodes have staged in. `tag` is the attempt's.
    pub(super) async fn stage_in(&self, tag: String) -> Result<Vec<Claim>, JobError> {
        if self.listed().iter().all(|transfer| transfer.source.is_none()) {
            return Ok(Vec::new());
        }
        self.on_a_thread(move |staging| {
            let mut claims = HashMap::new();
            for transfer in staging.listed() {
                let (Some(source), base) = (&transfer.source, staging.base(transfer)) else {
                    continue;
                };
                if staging.launch.peers.len() > 1 {
                    if !claims.contains_key(base) {
                        claims.insert(base, claim(base, &tag).map_err(JobError::JobFault)?);
                    }
                    if claims[base].is_none() {
                        continue;
                    }
                }
                staging.stage_in_one(transfer, source).map_err(JobError::JobFault)?;
            }
            Ok(claims.into_values().flatten().collect())
        })
        .await
    }

    fn stage_in_one(&self, transfer: &Transfer, source: &Source) -> Result<(), Cannot> {
        let Transfer { name, creation, .. } = transfer;
        let base = self.base(transfer);
        let is_executable = base.join(name) == self.working.join(&self.launch.payload.executable);
        let brought = inside(base, name).and_then(|path| {
            if *creation == Creation::DontOverwrite && path.exists() {
                return Ok(());
            }
            self.transfers.with_retries(|| {
                let mut stream = self.transfers.get(transfer, source)?;
                // HTTP and inline data carry no mode.
                if stream.kind == FileKind::File && is_executable {
                    stream.kind = FileKind::Executable;
                }
                stream.unpack(&path, *creation)
            })
        });
        match source {
            Source::Remote(remote) => brought.doing(format_args!("stage in {name} from {remote}")),
            _ => brought.doing(format_args!("stage in {name}")),
        }
    }

    /// What cannot be delivered is kept on the master, and fails the job.
    pub(super) async fn stage_out(&self, exit: Exit) -> Result<(), JobError> {
        if self.listed().iter().all(|transfer| transfer.target.is_none()) {
            return Ok(());
        }
        self.on_a_thread(move |staging| {
            let permission = staging.transfers.call(Call::File(FileCall::MayStageOut));
            permission.doing("stage out")?;
            let mut failures = Vec::new();
            for (index, transfer) in (0..).zip(staging.listed()) {
                let outcome = staging.stage_out_one(index, transfer, exit);
                failures.extend(outcome.err().map(|error| error.to_string()));
            }
            if failures.is_empty() {
                return Ok(());
            }
            if failures.len() > FAILURES_NAMED {
                let more = failures.split_off(FAILURES_NAMED).len();
                failures.push(format!("and {more} more"));
            }
            Err(JobError::Results { code: exit.code(), failures: failures.join("; ") })
        })
        .await
    }

    fn stage_out_one(
        &self,
        index: u16,
        transfer: &Transfer,
        exit: Exit,
    ) -> Result<(), StageOutError> {
        let Some(target) = &transfer.target else { return Ok(()) };
        let (name, job, transfers) = (&transfer.name, self.launch.job, &self.transfers);
        let path = inside(self.base(transfer), name);
        let path = match path.and_then(|path| path.metadata().and(Ok(path))) {
            // A payload that failed is not expected to have written its results.
            Err(error) if error.kind() == ErrorKind::NotFound && exit.code() != 0 => return Ok(()),
            found => found.doing(format_args!("stage out {name}"))?,
        };
        let keep = || transfers.keep(FileStream::of(&path)?, job, index);
        let Target::Remote(remote) = target else {
            return Ok(keep().doing(format_args!("keep {name}"))?);
        };
        let sent =
            transfers.with_retries(|| transfers.put(FileStream::of(&path)?, transfer, remote));
        sent.doing(format_args!("stage out {name} to {remote}")).map_err(|cause| match keep() {
            Ok(()) => StageOutError::KeptOnMaster(cause, job),
            Err(error) => StageOutError::Lost(cause, error),
        })
    }

    /// Carries out `DeleteOnTermination`, but not on a result that may be the only copy.
    pub(super) fn delete(&self, results_are_safe: bool) {
        let goes = |it: &&Transfer| {
            it.delete && it.name != "." && (results_are_safe || it.target.is_none())
        };
        for transfer in self.listed().iter().filter(goes) {
            let (parent, name) = transfer.name.rsplit_once('/').unwrap_or((".", &transfer.name));
            // A link is removed, and not what it leads to.
            if let Ok(path) = inside(self.base(transfer), parent).map(|parent| parent.join(name))
                && fs::remove_file(&path).is_err()
            {
                directory::remove(&path);
            }
        }
    }

    async fn on_a_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, JobError> + Send + 'static,
    ) -> Result<T, JobError> {
        let staging = self.clone();
        let mut thread = tokio::task::spawn_blocking(move || work(&staging));
        tokio::select! {
            result = &mut thread => result.doing("stage files")?,
            () = self.transfers.node.ended() => {
                let _ = timeout(CLEANUP_TIME, thread).await;
                Err(JobError::Ended)
            }
        }
    }
}

/// Returns `None` if another node has claimed the directory.
fn claim(directory: &Path, tag: &str) -> Result<Option<Claim>, Cannot> {
    let path = directory.join(format!(".topcluster-{tag}"));
    match File::create_new(&path) {
        Ok(_) => Ok(Some(Claim(path))),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        Err(error) => Err(error).doing(format_args!("stage into {}", directory.display())),
    }
}
