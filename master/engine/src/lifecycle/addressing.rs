//! For a driver that spreads related jobs over hosts.

use std::sync::Arc;

use topcluster_model::JobId;

use crate::timers::Timer;
use crate::{Demand, Engine, Name, Phase, Time};

impl Engine {
    /// Those that are up and could run it.
    pub fn hosts_for(&mut self, demand: &Demand) -> Vec<Name> {
        let allowed = self.site.eligibility(demand).allowed.clone();
        allowed.iter().map(|host| self.site.host(host).name.clone()).collect()
    }

    /// Lets a queued job that named hosts start on any. Its hold keeps its place in the queue.
    pub fn allow_any_host(&mut self, now: Time, id: JobId) {
        self.now = now;
        self.with_job(id, |engine, job| {
            if job.attempt.phase <= Phase::Holding {
                Arc::make_mut(&mut job.demand.needs).hosts = None;
                engine.timers.set_by(Timer::SiteChanged, now);
            }
        });
    }
}
