//! The master's orders about checkpoints that concern no VM.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use topcluster_model::BaseImage;
use topcluster_protocol::checkpoint::Pruning;
use topcluster_relay::Checkpoints;

use super::worker::{CheckpointError, Task, Transfer};
use crate::hypervisor::Hypervisor;

/// A cancelled array leaves many checkpoints at once, and their storage may hang.
const MOST_PRUNINGS: usize = 8;
/// Then it is another job's turn. The master asks again for what is left.
const LONGEST_TURN: Duration = Duration::from_secs(60);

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

    fn prune(&self, pruning: Pruning) -> BoxFuture<'static, bool> {
        let (job, owner) = (pruning.job, pruning.owner.clone());
        let turn = self.turns.clone().acquire_owned();
        let prune = async move {
            let _turn = turn.await;
            let owner =
                spawn_blocking(move || topcluster_machine::unprivileged_account(&owner)).await??;
            let mut transfer = Transfer::begin(&owner, &Task::Prune(pruning)).await?;
            let done = tokio::time::timeout(LONGEST_TURN, transfer.next()).await;
            let hangs = |_| CheckpointError::Storage("its storage does not answer".into());
            Ok::<_, crate::vm::VmError>(done.map_err(hangs)??)
        };
        Box::pin(async move {
            let warn = |error: &_| tracing::warn!("cannot remove job {job}'s checkpoints: {error}");
            prune.await.inspect_err(warn).is_ok()
        })
    }
}
