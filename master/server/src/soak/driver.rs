//! How long work takes in the soak, and the way of the core's changes into a real store.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use topcluster_control::{self as control, Changes, Control, Effect, Task};
use topcluster_engine::Time;
use topcluster_model::JobId;
use topcluster_simulation::{Behaviour, Host, Work};

use crate::archive::{Archive, Commit};
use crate::config::Config;
use crate::sweep::sweep;

pub(super) struct Driver {
    rng: Rng,
    /// Absent if only the core is measured.
    disk: Option<(Arc<Config>, Arc<Archive>)>,
    commit: Commit,
    /// Each follows the commit, as in a master.
    forgetting: Option<(Time, Time)>,
    sweep: Option<control::Sweep>,
    pub(super) is_commit_due: bool,
    /// The jobs and arrays that have ended since this was last emptied.
    pub(super) ended: Vec<JobId>,
}

impl Driver {
    pub(super) fn new(disk: Option<(Arc<Config>, Arc<Archive>)>) -> Self {
        let (commit, forgetting, sweep, is_commit_due, ended) = Default::default();
        Self { rng: Rng::with_seed(2), disk, commit, forgetting, sweep, is_commit_due, ended }
    }
}

impl Behaviour for Driver {
    fn duration(&mut self, work: &Work) -> Duration {
        Duration::from_secs(match work {
            Work::Run(_) => self.rng.u64(10..500),
            Work::Boot | Work::Install(..) | Work::Convert(_) => self.rng.u64(5..40),
            Work::Clone | Work::Resume(_) | Work::Copy(_) => 2,
            _ => 0,
        })
    }

    fn fails(&mut self, work: &Work) -> bool {
        match work {
            Work::Run(_) => self.rng.u8(..20) == 0,
            Work::Start | Work::Install(..) => self.rng.u16(..500) == 0,
            _ => false,
        }
    }

    fn commits(&mut self) -> bool {
        std::mem::take(&mut self.is_commit_due)
    }

    fn before_effect(&mut self, effect: &Effect, _: &Control, _: &[Host]) {
        match effect {
            Effect::Archive(control::Archive::EndedJob(job)) => self.ended.push(job.id),
            Effect::Archive(control::Archive::EndedArray(array)) => self.ended.push(array.id),
            _ => {}
        }
        match effect {
            _ if self.disk.is_none() => {}
            Effect::Archive(item) => self.commit.archive.push(item.clone()),
            Effect::Task(Task::ForgetJobs { before, now }) => {
                self.forgetting = Some((*before, *now))
            }
            Effect::Task(Task::Sweep(in_use)) => self.sweep = Some((**in_use).clone()),
            _ => {}
        }
    }

    fn before_commit(&mut self, changes: &Changes, control: &Control) {
        let Some((config, archive)) = &self.disk else { return };
        let mut commit = std::mem::take(&mut self.commit);
        commit.open.extend(changes.jobs.iter().filter_map(|id| control.listed(*id)));
        commit.records.clone_from(&changes.records);
        archive.commit(commit).unwrap();
        if let Some((before, now)) = self.forgetting.take() {
            while archive.forget(before, now, 200).unwrap().is_some() {}
        }
        if let Some(in_use) = self.sweep.take() {
            sweep(config, archive, &in_use).unwrap();
        }
    }
}
