//! The master's orders about checkpoints that concern no VM.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use topcluster_model::BaseImage;
use topcluster_protocol::checkpoint::Pruning;
use topcluster_relay::Checkpoints;

use super::worker::{Task, Transfer};
use crate::hypervisor::Hypervisor;

/// A cancelled array leaves many checkpoints at once, and their storage may hang.
const MOST_PRUNINGS: usize = 8;

pub(crate) struct Upkeep {
    host: Arc<Hypervisor>,
    turns: Arc<Semaphore>,
}

impl Upkeep {
    pub(crate) fn new(host: Arc<Hypervisor>) -> Self {
        Self { host, turns: Arc::new(Semaphore::new(MOST_PRUNINGS)) }
    }
}

impl Checkpoints for Upkeep {
    fn keep_images(&self, images: Vec<BaseImage>) {
        self.host.wanted_images.send_replace(Some(images));
    }

    fn prune(
        &self,
        Pruning { job, owner, directory, before, keep }: Pruning,
    ) -> BoxFuture<'static, bool> {
        let turn = self.turns.clone().acquire_owned();
        let prune = async move {
            let _turn = turn.await;
            let owner =
                spawn_blocking(move || topcluster_machine::unprivileged_account(&owner)).await??;
            let task = Task::Prune { directory: owner.home.join(directory), before, keep };
            Ok::<_, crate::vm::VmError>(Transfer::begin(&owner, &task).await?.next().await?)
        };
        Box::pin(async move {
            let warn = |error: &_| tracing::warn!("cannot remove job {job}'s checkpoints: {error}");
            prune.await.inspect_err(warn).is_ok()
        })
    }
}
