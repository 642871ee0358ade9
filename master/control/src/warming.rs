//! Warms the pool unasked, through low-priority jobs that take only cores which nobody else can use.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_api::Preparation;
use topcluster_engine::{Needs, Purpose, Shortfall, Time};
use topcluster_jsdl::{JobDescription, Located};
use topcluster_model::{JobId, Name, NodeKind};

use crate::jobs::End;
use crate::timer::Timer;
use crate::{CommandError, Control, Job, Outcome, Submitter};

const JOB_NAME: &str = "topcluster-warm";
const MOST_JOBS: usize = 4;
/// Only a job with a limit can be backfilled. The placeholder's padding covers the work itself.
const WALL_TIME: Duration = Duration::from_secs(60);
/// So that a VM which fails, or is evicted at once, is not made again and again.
const PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct WarmingPolicy {
    /// Owns the jobs.
    pub account: Name,
    /// How long a placeholder has been pending before it counts.
    pub after: Duration,
}

/// A system, and its applications with commas between them.
type Software = (Name, String);

/// When each was last warmed on a host, or without a host last failed.
pub(crate) type Warmed = FxHashMap<(Software, Option<Name>), Time>;

fn software(os: &Name, needs: &Needs) -> Software {
    (os.clone(), Vec::from_iter(needs.applications().map(|app| &*app.label)).join(","))
}

fn warmed_by(job: &Job) -> Option<Software> {
    let needs = &job.demand.needs;
    let is_warming = job.demand.purpose == Purpose::Prepare && *job.name == *JOB_NAME;
    needs.os.as_ref().filter(|_| is_warming).map(|os| software(os, needs))
}

impl Control {
    pub(crate) fn consider_warming(&mut self) {
        if let Some(policy) = &self.config.warming {
            self.timers.set_by(Timer::Warm, self.now + policy.after.max(Duration::from_secs(1)));
        }
    }

    pub(crate) fn warm(&mut self) {
        let Some(WarmingPolicy { account, after }) = self.config.warming.clone() else { return };
        let now = self.now;
        self.warmed.retain(|_, at| now - *at < PAUSE);
        let shortfalls = self.engine.shortfalls(after);
        let shortfalls =
            Vec::from_iter(shortfalls.into_iter().map(|it| (software(&it.os, &it.needs), it)));
        let owned = self.owned.get(&account).into_iter().flatten();
        let mut open =
            Vec::from_iter(owned.filter_map(|(_, id)| Some((warmed_by(self.job(*id)?)?, *id))));
        for (warmed, id) in &open {
            if shortfalls.iter().all(|(wanted, _)| wanted != warmed) {
                self.cancel_if_queued(*id, None);
            }
        }
        for (wanted, mut shortfall) in shortfalls {
            let is_paused = |host| self.warmed.contains_key(&(wanted.clone(), host));
            shortfall.hosts.retain(|host| !is_paused(Some(host.clone())));
            let is_under_way = open.iter().any(|(warmed, _)| *warmed == wanted);
            if open.len() >= MOST_JOBS
                || is_under_way
                || is_paused(None)
                || shortfall.hosts.is_empty()
            {
                continue;
            }
            match self.submit_warming(&account, &wanted, &shortfall) {
                Ok(id) => open.push((wanted, id)),
                Err(_) => drop(self.warmed.insert((wanted, None), now)),
            }
        }
        if self.engine.activity().queued > 0 {
            self.consider_warming();
        }
    }

    fn submit_warming(
        &mut self,
        account: &Name,
        (os, applications): &Software,
        Shortfall { needs, size, hosts, .. }: &Shortfall,
    ) -> Result<JobId, CommandError> {
        let mut job = JobDescription::from(Preparation {
            os: Some(os.to_string()),
            application: Some(applications.clone()),
            kind: Some(NodeKind::Virtual),
            cores: size.map(|it| it.cores),
            memory_mib: size.map(|it| it.memory_mib),
            ..Preparation::default()
        });
        job.resources.hosts =
            Some(Located::nowhere(hosts.iter().map(ToString::to_string).collect()));
        job.resources.wall_time = Some(Located::nowhere(WALL_TIME));
        job.queue = needs.queue.as_ref().map(|queue| Located::nowhere(queue.to_string()));
        let submitter = Submitter { name: account.clone(), groups: needs.groups.clone() };
        let offer = self.offer();
        let admitted = self.admit(&submitter, &offer, Purpose::Prepare, &job, false)?;
        Ok(self.enqueue(JOB_NAME.into(), admitted.demand, Arc::new(admitted.submission))?.id)
    }

    pub(crate) fn note_warming(&mut self, job: &Job, End { outcome, run, .. }: &End) {
        let Some(warmed) = warmed_by(job) else { return };
        // One that was no longer needed says nothing against the next. An admin's cancelling does.
        let is_wanted = |it: &Shortfall| software(&it.os, &it.needs) == warmed;
        let after = self.config.warming.as_ref().map_or(Duration::ZERO, |policy| policy.after);
        if *outcome != Outcome::Cancelled || self.engine.shortfalls(after).iter().any(is_wanted) {
            let node = run.nodes.first().filter(|_| *outcome == Outcome::Prepared);
            let host = node.map(|node| self.engine.host(node.host).name.clone());
            self.warmed.insert((warmed, host), self.now);
        }
    }
}
