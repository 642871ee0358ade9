//! The slow work that the core asks for: computations, and cleaning up the disk.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use topcluster_control::{Command, Sweep, Task};
use topcluster_engine::Time;
use tracing::error;

use crate::error::MasterError;
use crate::files::{build_path, prune_uploads, scratch_directory};
use crate::master::Master;
use crate::sweep::sweep;

const JOBS_PER_TURN: usize = 200;

#[derive(Clone)]
pub(crate) struct Tasks {
    master: Master,
    /// The core asks for each clean-up again, so one that finds another under way is dropped.
    forgetting: Arc<Semaphore>,
    sweeping: Arc<Semaphore>,
}

impl Tasks {
    pub(crate) fn new(master: Master) -> Self {
        let [forgetting, sweeping] = [(); 2].map(|()| Arc::new(Semaphore::new(1)));
        let tasks = Self { master, forgetting, sweeping };
        let (master, permit) = (tasks.master.clone(), tasks.forgetting.clone().try_acquire_owned());
        tokio::spawn(async move { (log(count_logs(&master).await), permit) });
        tasks
    }

    pub(crate) fn start(&self, task: Task) {
        let tasks = self.clone();
        tokio::spawn(async move { log(tasks.run(task).await) });
    }

    async fn run(&self, task: Task) -> Result<(), MasterError> {
        let (state, config) = (&self.master.state, &self.master.config());
        match task {
            Task::Plan(key, request) => {
                state
                    .tell(Command::Planned(
                        key,
                        Box::new(spawn_blocking(|| request.solve()).await?),
                    ))
                    .await;
            }
            Task::Group(request) => {
                state
                    .tell(Command::Grouped(Arc::new(spawn_blocking(|| request.solve()).await?)))
                    .await;
            }
            Task::CheckShare(owner) => {
                state.tell(self.master.stored(|it| it.share_checked(owner)).await?).await
            }
            Task::RemoveBuild(key) => drop(tokio::fs::remove_file(build_path(config, &key)).await),
            Task::RemoveScratch(job) => {
                drop(tokio::fs::remove_dir_all(scratch_directory(config, job)).await)
            }
            Task::ForgetJobs { before, now } => self.forget_jobs(before, now).await?,
            Task::Sweep(in_use) => self.sweep(*in_use).await?,
            Task::PruneUploads(oldest) => {
                let config = config.clone();
                spawn_blocking(move || prune_uploads(&config, &oldest)).await?;
                self.master.totals.forget_all();
            }
        }
        Ok(())
    }

    async fn sweep(&self, in_use: Sweep) -> Result<(), MasterError> {
        let Ok(_permit) = self.sweeping.try_acquire() else { return Ok(()) };
        let config = self.master.config().clone();
        for build in self.master.stored(move |archive| sweep(&config, archive, &in_use)).await? {
            self.master.state.tell(Command::BuildLost(build)).await;
        }
        Ok(())
    }

    async fn forget_jobs(&self, before: Time, now: Time) -> Result<(), MasterError> {
        let Ok(_permit) = self.forgetting.try_acquire() else { return Ok(()) };
        let logs = self.master.logs.clone();
        let forget = self.master.stored(move |archive| {
            while let Some(forgotten) = archive.forget(before, now, JOBS_PER_TURN)? {
                forgotten.iter().for_each(|(owner, id)| logs.remove(owner, *id));
            }
            Ok(())
        });
        forget.await
    }
}

/// Tells each user's share of the disk what was there when the master started, and removes the rest.
async fn count_logs(master: &Master) -> Result<(), MasterError> {
    let logs = master.logs.clone();
    for ids in spawn_blocking(move || logs.jobs()).await?.chunks(JOBS_PER_TURN) {
        let owned = master.view(ids.to_vec(), |_, it| it.demand().owner.clone()).await?;
        let (logs, ids, keep) = (master.logs.clone(), ids.to_vec(), master.config().jobs.keep);
        spawn_blocking(move || {
            for (id, found) in ids.into_iter().zip(owned) {
                match found {
                    Some(owner) => logs.count(&owner, id),
                    None => logs.remove_stray(id, keep),
                }
            }
        })
        .await?;
    }
    Ok(())
}

fn log(result: Result<(), MasterError>) {
    if let Err(cause) = result {
        error!("{cause}");
    }
}
