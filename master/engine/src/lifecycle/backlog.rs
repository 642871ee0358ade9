//! Accepting jobs, and those that wait in the engine for a placeholder.

use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::JobId;

use super::lanes::{Lanes, Turn};
use crate::timers::Timer;
use crate::{Demand, Engine, Job, Name, Phase, Purpose, RecordKey, Refusal, Time, Wait};

/// Submissions in flight at most. A full queue then wastes few calls, and none waits long.
const MAX_SUBMITTING: usize = 8;
const QUEUE_FULL_RETRY: Duration = Duration::from_secs(15);
/// A queue that stays full for this long, with none of the owner's holds in it, is closed to them.
const QUEUE_FULL_PATIENCE: Duration = Duration::from_secs(3600);

/// A job that was cancelled or withheld meanwhile is dropped when its turn comes.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(super) lanes: Lanes,
    pub(crate) paused: bool,
    short_of_hosts: Vec<(Name, Turn)>,
    /// By a lane from which the scheduler takes no more for now.
    over_limit: FxHashMap<Name, (String, Vec<Turn>)>,
    /// The first and the latest refusal, in lanes whose owner had no hold that could make room.
    shut_out: FxHashMap<Name, (Time, Time)>,
}

impl Backlog {
    pub(super) fn add(&mut self, job: &Job) {
        self.lanes.push(&job.demand.lane, job.turn());
    }

    pub(crate) fn retry_lane(&mut self, lane: &Name) {
        for turn in self.over_limit.remove(lane).into_iter().flat_map(|(_, turns)| turns) {
            self.lanes.push(lane, turn);
        }
    }

    pub(super) fn retry_short_of_hosts(&mut self) {
        for (lane, turn) in self.short_of_hosts.drain(..) {
            self.lanes.push(&lane, turn);
        }
    }

    pub(super) fn lane_was_served(&mut self, lane: &Name) {
        self.shut_out.remove(lane);
    }
}

impl Engine {
    /// Accepts a job, unless no host or image could ever run it.
    pub fn submit(&mut self, now: Time, demand: Demand) -> Result<JobId, Refusal> {
        self.admit(&demand)?;
        let id = self.reserve_ids(1);
        self.enqueue(now, id, demand);
        Ok(id)
    }

    pub fn admit(&mut self, demand: &Demand) -> Result<(), Refusal> {
        self.site.admit(demand)
    }

    /// The first of this many ids in a row.
    pub fn reserve_ids(&mut self, count: u64) -> JobId {
        self.last_job += count;
        self.changed(RecordKey::Totals);
        JobId(self.last_job + 1 - count)
    }

    /// For a demand that was admitted, and a reserved id that has not been used.
    pub fn enqueue(&mut self, now: Time, id: JobId, mut demand: Demand) {
        self.now = now;
        demand.needs = self.site.eligibility(&demand).needs.clone();
        self.count_request(&demand);
        let job = Job::new(id, demand, now);
        self.backlog.add(&job);
        self.jobs.insert(id, Box::new(job));
        self.changed(RecordKey::Totals);
        self.changed(RecordKey::Job(id));
    }

    fn count_request(&mut self, demand: &Demand) {
        let (now, half_life) = (self.now, self.config.demand_half_life);
        self.usage.count_queued(&demand.needs.stack, 1);
        if demand.purpose == Purpose::Payload {
            self.usage.requests.add(now, half_life);
        }
        for app in &demand.needs.stack {
            if demand.purpose == Purpose::Payload {
                self.usage.app_mut(app).requests.add(now, half_life);
            }
            self.changed(RecordKey::App(app.digest.clone()));
        }
    }

    pub(crate) fn submit_from_backlog(&mut self) {
        while !self.backlog.paused
            && self.holds.submitting.len() < MAX_SUBMITTING
            && let Some(turn) = self.backlog.lanes.pop(self.config.max_pending_holds)
        {
            let waiting =
                |job: &&mut Box<Job>| job.attempt.phase == Phase::Waiting && !job.withheld;
            let Some(job) = self.jobs.get_mut(&turn.job).filter(waiting) else { continue };
            if let Some((reason, turns)) = self.backlog.over_limit.get_mut(&job.demand.lane) {
                job.attempt.wait = Some(Wait::QueueFull(reason.clone()));
                turns.push(turn);
                continue;
            }
            let eligibility = self.site.eligibility(&job.demand);
            if eligibility.could_run_now(job.demand.shape) {
                self.with_job(turn.job, |engine, job| engine.submit_hold(job, &eligibility));
            } else {
                job.attempt.wait = Some(Wait::Hosts);
                self.backlog.short_of_hosts.push((job.demand.lane.clone(), turn));
            }
        }
    }

    /// Makes the job's lane wait. Returns false if waiting has proved useless.
    pub(super) fn wait_for_room(&mut self, job: &Job, reason: &str) -> bool {
        let (lane, now) = (&job.demand.lane, self.now);
        let others = self.holds.owners.get(&job.demand.owner).into_iter().flat_map(|it| &it.open);
        let has_holds =
            others.filter_map(|id| self.jobs.get(id)).any(|job| job.attempt.hold_id.is_some());
        let (first, latest) = self.backlog.shut_out.entry(lane.clone()).or_insert((now, now));
        if has_holds || now - *latest > QUEUE_FULL_PATIENCE {
            *first = now;
        }
        *latest = now;
        if now - *first >= QUEUE_FULL_PATIENCE {
            return false;
        }
        self.backlog.over_limit.entry(lane.clone()).or_default().0 = reason.into();
        self.timers.set_by(Timer::LaneRetry(lane.clone()), now + QUEUE_FULL_RETRY);
        true
    }
}
