//! A job's files on one node: staged in before its payload, and out after it.
//!
//! Every node stages in, except that of nodes which share a directory only the first does. Rank 0
//! stages out.

mod courier;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;
use topcluster_model::Exit;
use topcluster_model::staging::{Creation, FileKind, Source, Target, Transfer};
use topcluster_protocol::node::{Call, Launch};
use topcluster_protocol::staging::FileCall;
use topcluster_transfer::{Parcel, inside};

use self::courier::Courier;
use super::job::JobError;
use super::{Node, directory};
use crate::{Cannot, Doing};

/// How long an interrupted transfer has to remove its partial file.
const TIDYING: Duration = Duration::from_secs(1);
const FAILURES_NAMED: usize = 5;

#[derive(Clone)]
pub(super) struct Staging {
    node: Arc<Node>,
    launch: Arc<Launch>,
    working: PathBuf,
    mounts: Vec<PathBuf>,
}

/// A file that tells the job's other nodes that this one stages into its directory.
pub(super) struct Claim(PathBuf);

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Staging {
    pub(super) fn new(
        node: Arc<Node>,
        launch: Arc<Launch>,
        working: PathBuf,
        mounts: Vec<PathBuf>,
    ) -> Self {
        Self { node, launch, working, mounts }
    }

    fn transfers(&self) -> &[Transfer] {
        &self.launch.payload.setup.staging
    }

    fn base(&self, transfer: &Transfer) -> &Path {
        transfer.file_system.and_then(|place| self.mounts.get(place)).unwrap_or(&self.working)
    }

    /// The payload's executable, if it is a file that is staged in.
    pub(super) fn staged_executable(&self) -> Option<PathBuf> {
        let executable = self.working.join(&self.launch.payload.executable);
        let mut inputs = self.transfers().iter().filter(|transfer| transfer.source.is_some());
        inputs.any(|it| self.base(it).join(&it.name) == executable).then_some(executable)
    }

    /// The claims must last until all nodes have staged in. `tag` is the attempt's.
    pub(super) async fn bring_in(&self, tag: String) -> Result<Vec<Claim>, JobError> {
        if self.transfers().iter().all(|transfer| transfer.source.is_none()) {
            return Ok(Vec::new());
        }
        self.on_a_thread(move |staging, courier| {
            let (mut claims, executable) = (HashMap::new(), staging.staged_executable());
            for transfer in staging.transfers() {
                let (Some(source), base) = (&transfer.source, staging.base(transfer)) else {
                    continue;
                };
                if staging.launch.members.len() > 1 {
                    if !claims.contains_key(base) {
                        claims.insert(base, claim(base, &tag).map_err(JobError::Job)?);
                    }
                    if claims[base].is_none() {
                        continue;
                    }
                }
                bring(courier, transfer, source, base, executable.as_deref())
                    .map_err(JobError::Job)?;
            }
            Ok(claims.into_values().flatten().collect())
        })
        .await
    }

    /// What cannot be delivered is kept on the master, and fails the job.
    pub(super) async fn take_out(&self, exit: Exit) -> Result<(), JobError> {
        if self.transfers().iter().all(|transfer| transfer.target.is_none()) {
            return Ok(());
        }
        self.on_a_thread(move |staging, courier| {
            let permission = courier.call(Call::File(FileCall::MayStageOut));
            permission.doing("stage out").map_err(JobError::Site)?;
            let outcomes = (0..)
                .zip(staging.transfers())
                .map(|(index, transfer)| staging.take(courier, index, transfer, exit));
            let mut failures: Vec<_> = outcomes.filter_map(Result::err).collect();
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

    fn take(
        &self,
        courier: &Courier,
        index: u16,
        transfer: &Transfer,
        exit: Exit,
    ) -> Result<(), String> {
        let (Some(target), name, job) = (&transfer.target, &transfer.name, self.launch.job) else {
            return Ok(());
        };
        let path = match inside(self.base(transfer), name)
            .and_then(|path| path.metadata().and(Ok(path)))
        {
            // That a payload which failed wrote no result is no news.
            Err(error) if error.kind() == ErrorKind::NotFound && exit.code() != 0 => return Ok(()),
            found => found.doing(format_args!("stage out {name}")).map_err(|it| it.to_string())?,
        };
        let keep = || courier.keep(Parcel::of(&path)?, job, index);
        let Target::Remote(remote) = target else {
            return keep().map_err(|cause| format!("cannot keep {name}: {cause}"));
        };
        courier.with_retries(|| courier.put(Parcel::of(&path)?, transfer, remote)).map_err(
            |cause| {
                let fate = match keep() {
                    Ok(()) => format!("`topcluster fetch {job}` gets it"),
                    Err(error) => format!("nor could it be kept: {error}"),
                };
                format!("cannot stage out {name} to {remote}: {cause} ({fate})")
            },
        )
    }

    /// Carries out `DeleteOnTermination`, but not on a result that may be the only copy.
    pub(super) fn delete(&self, results_are_safe: bool) {
        let goes = |it: &&Transfer| {
            it.delete && it.name != "." && (results_are_safe || it.target.is_none())
        };
        for transfer in self.transfers().iter().filter(goes) {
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
        work: impl FnOnce(&Self, &Courier) -> Result<T, JobError> + Send + 'static,
    ) -> Result<T, JobError> {
        let (staging, courier) = (self.clone(), Courier::new(self.node.clone(), Handle::current()));
        let mut thread = tokio::task::spawn_blocking(move || work(&staging, &courier));
        tokio::select! {
            result = &mut thread => result.doing("stage files").map_err(JobError::Site)?,
            () = self.node.ended() => {
                let _ = timeout(TIDYING, thread).await;
                Err(JobError::Ended)
            }
        }
    }
}

/// Nothing if another node has claimed the directory.
fn claim(directory: &Path, tag: &str) -> Result<Option<Claim>, Cannot> {
    let path = directory.join(format!(".topcluster-{tag}"));
    match File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        made => made
            .doing(format_args!("stage into {}", directory.display()))
            .map(|_| Some(Claim(path))),
    }
}

fn bring(
    courier: &Courier,
    transfer: &Transfer,
    source: &Source,
    base: &Path,
    executable: Option<&Path>,
) -> Result<(), Cannot> {
    let Transfer { name, creation, .. } = transfer;
    let brought = inside(base, name).and_then(|path| {
        if *creation == Creation::DontOverwrite && path.exists() {
            return Ok(());
        }
        courier.with_retries(|| {
            let mut parcel = courier.get(transfer, source)?;
            // HTTP and inline data carry no mode.
            if parcel.kind == FileKind::File && executable == Some(&base.join(name)) {
                parcel.kind = FileKind::Executable;
            }
            parcel.unpack(&path, *creation)
        })
    });
    match source {
        Source::Remote(remote) => brought.doing(format_args!("stage in {name} from {remote}")),
        _ => brought.doing(format_args!("stage in {name}")),
    }
}
