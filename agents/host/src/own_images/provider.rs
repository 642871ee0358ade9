//! Carries out the master's orders about an image, inside the allocation of the job that needs it.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tokio::task::{JoinError, spawn_blocking};
use topcluster_machine::{AccountError, FileError, unprivileged_account};
use topcluster_model::ImageKey;
use topcluster_protocol::node::Failure;
use topcluster_protocol::own_image::{ImageCache, ImageOrder, ImageReport, ImageTask};
use topcluster_protocol::tls::Credential;
use topcluster_relay::{ImageProgress, JobCgroups, OwnImages};
use topcluster_revisions::fetch_own_image;

use super::cache::Cache;
use super::worker::{Order, WORKER_COMMAND};
use crate::worker::Worker;

pub(crate) struct Provider {
    cache: Cache,
    credential: Credential,
    port: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
enum ProviderError {
    #[error("converting its image ran out of the job's memory")]
    OutOfMemory,
    #[error("the process that reads its image ended without a result ({0})")]
    WorkerEnded(ExitStatus),
    #[error("its host cannot take its image: {0}")]
    System(#[from] io::Error),
    #[error("its image cannot be read inside its cgroups: {0}")]
    Cgroups(#[from] FileError),
    #[error(transparent)]
    Owner(#[from] AccountError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

impl Provider {
    pub(crate) fn start(
        cache: Cache,
        credential: Credential,
        port: Option<u16>,
    ) -> Result<Self, FileError> {
        cache.prepare()?;
        Ok(Self { cache, credential, port })
    }

    async fn provide(
        &self,
        order: ImageOrder,
        keeper: Option<Pid>,
        progress: &ImageProgress,
    ) -> Result<ImageReport, ProviderError> {
        let ImageTask::Fetch { image, from, .. } = &order.task else {
            return run_worker(order, Stdio::null(), keeper, progress).await;
        };
        let key = image.key(&order.owner);
        if self.cache.size_mib(&key).is_none() {
            let mut draft = self.cache.draft()?;
            let mut is_copied = false;
            if let Some(from) = *from {
                progress.tell("copying it from another host".into()).await;
                let copied = fetch_own_image(from, &self.credential, &key, draft.reopen()?).await;
                is_copied = copied
                    .inspect_err(|it| tracing::warn!("cannot copy an image from {from}: {it}"))
                    .is_ok();
            }
            if !is_copied {
                draft = self.cache.draft()?;
                let report = run_worker(order, draft.reopen()?.into(), keeper, progress).await?;
                if !matches!(report, ImageReport::Ready { .. }) {
                    return Ok(report);
                }
            }
            // The cache outlives a crash. Nothing is awaited after this, so the master hears of the disk.
            let draft = spawn_blocking(move || draft.as_file().sync_all().and(Ok(draft))).await??;
            self.cache.add(&key, draft)?;
        }
        Ok(ImageReport::Ready { size_mib: self.cache.size_mib(&key).unwrap_or(0), key })
    }
}

async fn run_worker(
    ImageOrder { owner, task, variables, is_restricted, .. }: ImageOrder,
    disk: Stdio,
    keeper: Option<Pid>,
    progress: &ImageProgress,
) -> Result<ImageReport, ProviderError> {
    let owner = spawn_blocking(move || unprivileged_account(&owner)).await??;
    let wanted = |(name, _): &(String, _)| topcluster_convert::VARIABLES.contains(&name.as_str());
    let order = Order {
        owner,
        task,
        variables: variables.into_iter().filter(wanted).collect(),
        is_restricted,
    };
    let mut worker = Worker::start(WORKER_COMMAND, disk)?;
    let pid = worker.pid();
    let cgroups = JobCgroups::of(keeper)?;
    cgroups.admit(pid)?;
    if let Some(Ok(cpus)) = keeper.map(sched_getaffinity) {
        let _ = sched_setaffinity(pid, &cpus);
    }
    worker.tell(&order).await?;
    let status = loop {
        match worker.hear().await? {
            Ok(ImageReport::Progress(line)) => progress.tell(line).await,
            Ok(outcome) => return Ok(outcome),
            Err(status) => break status,
        }
    };
    Err(match cgroups.ran_out_of_memory() {
        true => ProviderError::OutOfMemory,
        false => ProviderError::WorkerEnded(status),
    })
}

impl OwnImages for Provider {
    fn cached(&self) -> ImageCache {
        ImageCache { images: self.cache.list(), port: self.port }
    }

    fn evict(&self, key: &ImageKey) {
        self.cache.remove(key);
    }

    fn carry_out(
        self: Arc<Self>,
        order: ImageOrder,
        keeper: Option<Pid>,
        progress: ImageProgress,
    ) -> BoxFuture<'static, ImageReport> {
        Box::pin(async move {
            self.provide(order, keeper, &progress).await.unwrap_or_else(|error| {
                let site_fault = !matches!(error, ProviderError::OutOfMemory);
                ImageReport::Failed(Failure { reason: error.to_string(), site_fault })
            })
        })
    }
}
