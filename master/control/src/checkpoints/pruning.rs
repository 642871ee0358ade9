//! Removing the saves that a job has no more use for. A host does that as the owner, and the master
//! asks until one has.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_engine::{HostId, Resumable, Time};
use topcluster_model::{JobId, SaveId};
use topcluster_protocol::checkpoint::{Pruning, SavedOutput};
use topcluster_protocol::host::MasterToHost;
use tracing::warn;

use crate::control::Control;
use crate::effect::Effect;
use crate::jobs::{Job, Run};
use crate::records::RecordKey;
use crate::timer::Timer;

const FIRST_RETRY: Duration = Duration::from_secs(10);
/// By then the owner or the storage has gone for good.
const PATIENCE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Leftovers {
    pruning: Pruning,
    /// It is known to see the owner's storage.
    host: Option<HostId>,
    since: Time,
}

impl Control {
    pub(crate) fn checkpoints_of(&self, job: JobId, resumable: &Resumable) -> PathBuf {
        resumable.directory.join(format!("{}-{job}", self.config.site_name))
    }

    /// Of an open job, keeps the checkpoint and whatever its present attempt saves from `round` on.
    pub(crate) fn prune_for(&mut self, id: JobId, host: Option<HostId>, round: u32) {
        if let Some(job) = self.job(id).cloned() {
            let keep = job.checkpoints.as_ref().map(|history| history.latest.save);
            self.prune(&job, host, SaveId { attempt: job.attempt, round }, keep, None);
        }
    }

    /// The job has ended, and a rerun would begin anew.
    pub(crate) fn drop_checkpoints(&mut self, job: &mut Job, run: &Run) {
        self.engine.rest_on(job.id, None);
        if job.was_started {
            let last = job
                .checkpoints
                .as_ref()
                .and_then(|it| self.engine.host_named(it.latest.hosts.first()?));
            let host = run.nodes.first().map(|node| node.host).or(last);
            let output = saved_output(job).filter(|_| run.marks.started.is_none());
            self.prune(job, host, SaveId { attempt: job.attempt + 1, round: 0 }, None, output);
        }
        if let Some(history) = &mut job.checkpoints {
            history.held = None;
            history.latest.vms.iter_mut().for_each(|(_, saved)| saved.key.clear());
        }
    }

    fn prune(
        &mut self,
        job: &Job,
        host: Option<HostId>,
        before: SaveId,
        keep: Option<SaveId>,
        last_output: Option<SavedOutput>,
    ) {
        let Some(resumable) = &job.demand.resumable else { return };
        let (owner, directory) =
            (job.demand.owner.to_string(), self.checkpoints_of(job.id, resumable));
        let pruning = Pruning { job: job.id, owner, directory, before, keep, last_output };
        self.leftovers.insert(job.id, Leftovers { pruning, host, since: self.now });
        self.changed(RecordKey::Leftovers(job.id));
        self.ask_to_prune(job.id);
    }

    pub(crate) fn ask_to_prune(&mut self, job: JobId) {
        let Some(Leftovers { pruning, host, since }) = self.leftovers.get(&job).cloned() else {
            return;
        };
        let waited = self.now - since;
        if waited > PATIENCE {
            warn!(%job, "no host could remove {}", pruning.directory.display());
            return self.pruned(&pruning);
        }
        let is_able = |host: &HostId| self.engine.host(*host).runs_resumable_jobs();
        let any = || self.engine.hosts().map(|(id, _)| id).find(is_able);
        if let Some(link) = host.filter(is_able).or_else(any).and_then(|host| self.links.of(host)) {
            self.emit(Effect::Message(link, Box::new(MasterToHost::Prune(Box::new(pruning)))));
        }
        self.timers.set(Timer::Prune(job), self.now + FIRST_RETRY.max(waited / 2));
    }

    pub(crate) fn pruned(&mut self, done: &Pruning) {
        if self.leftovers.get(&done.job).is_some_and(|open| open.pruning == *done) {
            self.leftovers.remove(&done.job);
            self.timers.stop(&Timer::Prune(done.job));
            self.changed(RecordKey::Leftovers(done.job));
        }
    }
}

fn saved_output(job: &Job) -> Option<SavedOutput> {
    let outputs = job.demand.resumable.as_ref()?.outputs.clone();
    let latest = &job.checkpoints.as_ref()?.latest;
    let (_, first) = latest.vms.first()?;
    let (save, key) = (latest.save, first.key.clone());
    (!outputs.files.is_empty()).then_some(SavedOutput { save, key, outputs })
}
