//! Saving a resumable job before its allocation ends.
//!
//! Each host has a plan that says when to save, and also saves when the scheduler signals the end,
//! so that needs no master. Only the master decides what came of it. A round in which every VM was
//! saved is a checkpoint. After any other, the next round's plan lets the saved VMs run on.

use std::time::Duration;

use topcluster_model::{JobEnd, SaveCause, SavePlan, SaveReport, SchedulerJob};

use crate::action::HostOrder;
use crate::allocation::{Allocation, Ending};
use crate::checkpoint::SavedSize;
use crate::engine::Engine;
use crate::hosts::scaled;
use crate::node::Step;
use crate::record::RecordKey;
use crate::time::Time;
use crate::timer::Timer;

/// Until a checkpoint has been measured.
const SAVING_PER_GIB: Duration = Duration::from_secs(10);
/// The storage may be busier than it was, and releasing the allocation takes time too.
const LEAD_FACTOR: f64 = 2.0;
const LEAD_MARGIN: Duration = Duration::from_secs(10);
/// It doubles with each failure, since each try stops the job for a while.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const MOST_DOUBLINGS: u32 = 8;
/// The scheduler counts in seconds, and its answers take time.
const END_TOLERANCE: Duration = Duration::from_secs(5);
/// A payload's own node ends it at its total time, and stages its files out.
const TOTAL_TIME_GRACE: Duration = Duration::from_secs(600);

impl Allocation {
    /// A new payload is not worth saving before it has started.
    fn may_be_saved(&self) -> bool {
        self.saves.is_some()
            && self.launched
            && (self.marks.started.is_some() || self.demand.checkpoint().is_some())
    }

    pub(super) fn has_saved(&self, rank: u32) -> bool {
        self.saves.as_ref().is_some_and(|saves| saves.saved.contains_key(&rank))
    }

    /// Whether its checkpoint may still come about, although the scheduler is ending it.
    pub(super) fn may_yet_be_saved(&self) -> bool {
        let is_cancelled = self.placeholder.end.is_some_and(JobEnd::is_cancellation);
        let is_there = |rank| self.has_saved(rank) || self.step(rank) == Some(&Step::Launched);
        self.may_be_saved() && !is_cancelled && self.ranks().all(is_there)
    }
}

impl Engine {
    /// Notes what the VMs are, since they may be gone when the last is saved.
    pub(super) fn prepare_saves(&mut self, alloc: &mut Allocation) {
        let Some(saves) = &mut alloc.saves else { return };
        for (position, share) in alloc.shares.iter().flatten().enumerate() {
            let vms = share.ranks().filter_map(|rank| self.vm(alloc.nodes[rank as usize].vm?));
            saves.sizes.extend(vms.map(|vm| SavedSize {
                position,
                cores: vm.kind.cores,
                memory_mib: vm.kind.memory_mib,
            }));
            saves.hosts.push(self.cluster.host(share.host).name.clone());
        }
        let limit = alloc.placeholder.wall_time.or(alloc.demand.wall_time);
        saves.ends =
            saves.ends.or(alloc.marks.bound.zip(limit).map(|(bound, limit)| bound + limit));
        self.poll_owner_within(&alloc.demand.owner, Duration::ZERO);
    }

    /// How long before its allocation's end a job is saved.
    pub fn lead_time(&self, alloc: &Allocation) -> Duration {
        let sizes = alloc.saves.iter().flat_map(|saves| &saves.sizes);
        let memory_mib = sizes.map(|size| size.memory_mib).fold(0, u64::saturating_add);
        // A checkpoint that was larger than the memory had much on the guests' disks.
        let mib = alloc.demand.checkpoint().map_or(0, |it| it.size_mib()).max(memory_mib);
        let per_gib = self.usage.saving_per_gib.unwrap_or(SAVING_PER_GIB);
        scaled(per_gib, LEAD_FACTOR * mib as f64 / 1024.0).saturating_add(LEAD_MARGIN)
    }

    /// When the job is saved if nothing comes between. It gets at least half of the time that is left.
    pub fn save_time(&self, alloc: &Allocation) -> Option<Time> {
        let started = alloc.marks.started.or(alloc.marks.deployed)?;
        let by_scheduler = alloc.saves.as_ref()?.ends.map(|ends| {
            let all = ends - started;
            started + all.saturating_sub(self.lead_time(alloc)).max(all / 2)
        });
        let own = alloc
            .demand
            .wall_time
            .filter(|_| alloc.adopted.is_none() && !alloc.placeholder.retimed);
        by_scheduler.into_iter().chain(own.map(|own| started + own)).min()
    }

    pub(super) fn send_plan(&mut self, alloc: &Allocation, rank: u32) {
        let (Some(saves), Some(vm)) = (&alloc.saves, alloc.place(rank).vm) else { return };
        let at = match saves.cause {
            _ if alloc.ending().is_some() => Some(self.now),
            Some(_) => saves.retry.or(Some(self.now)),
            None => self.save_time(alloc),
        };
        let plan = SavePlan { round: saves.round, after: at.map(|at| at - self.now) };
        if alloc.may_be_saved() {
            self.send(alloc.place(rank).host, HostOrder::Plan { vm, plan });
        }
    }

    pub(super) fn send_plans(&mut self, alloc: &Allocation) {
        if alloc.saves.is_some() && alloc.ending().is_none() {
            alloc.ranks().for_each(|rank| self.send_plan(alloc, rank));
        }
    }

    /// A request outranks any other cause, since the job is then to wait.
    pub(crate) fn call_for_save(&mut self, alloc: &mut Allocation, cause: SaveCause) {
        let Some(saves) = &mut alloc.saves else { return };
        if saves.cause != Some(SaveCause::Request) {
            saves.cause = Some(cause);
        }
        (saves.retry, saves.failure) = (None, None);
        self.send_plans(alloc);
    }

    pub(crate) fn saved(&mut self, alloc: &mut Allocation, report: SaveReport) {
        let (rank, is_open) = (report.node.rank, alloc.may_be_saved() && alloc.ending().is_none());
        let counts = is_open && alloc.step(rank) == Some(&Step::Launched)
            || alloc.step(rank) == Some(&Step::Saving);
        let (due, now) = (self.save_time(alloc), self.now);
        let Some(saves) =
            alloc.saves.as_mut().filter(|saves| counts && saves.round == report.round)
        else {
            return;
        };
        let is_news = !saves.is_under_way();
        let cause = *saves.cause.get_or_insert(report.cause.unwrap_or_default());
        match report.outcome {
            Ok(vm) => {
                (saves.retry, saves.failure) = (None, None);
                saves.saved.insert(rank, vm);
            }
            Err(reason) if is_open => {
                let retry = now + FIRST_RETRY * (1 << saves.round.min(MOST_DOUBLINGS));
                saves.retry =
                    Some(due.filter(|due| *due > now).map_or(retry, |due| due.min(retry)));
                // Whoever asked for it is told, and may ask again.
                let is_due = due.is_some_and(|due| due <= now);
                saves.cause = if cause == SaveCause::Request {
                    is_due.then_some(SaveCause::TimeLimit)
                } else {
                    Some(cause)
                };
                (saves.round, saves.failure) = (saves.round + 1, Some(reason));
                saves.saved.clear();
                return self.send_plans(alloc);
            }
            Err(reason) => saves.failure = Some(reason),
        }
        alloc.answered(rank, &Step::Saving, Step::Idle);
        if let Some(checkpoint) = alloc.checkpoint() {
            self.usage.measure_saving(checkpoint.size_mib(), checkpoint.took());
            self.changed(RecordKey::Totals);
            self.end(alloc, Ending::Checkpointed);
        } else if is_news {
            self.send_plans(alloc);
        }
    }

    /// What a poll says of a resumable job's end, if that is news: the time, and whether it is pre-empted.
    pub(super) fn news_of_end(
        alloc: &Allocation,
        asked: Time,
        job: &SchedulerJob,
    ) -> Option<(Option<Time>, bool)> {
        let saves = alloc.saves.as_ref().filter(|_| alloc.ending().is_none())?;
        let (bound, limit) = alloc.marks.bound.zip(job.time_limit)?;
        let ends = job.time_used.map_or(bound + limit, |used| asked + limit.saturating_sub(used));
        let ends = Some(ends).filter(|_| limit != Duration::MAX);
        let has_moved = ends
            .zip(saves.ends)
            .map_or(ends != saves.ends, |(new, old)| (new - old).max(old - new) > END_TOLERANCE);
        let is_preempted = job.is_preempted && saves.cause.is_none();
        (has_moved || is_preempted).then_some((ends, is_preempted))
    }

    pub(super) fn expect_end_at(
        &mut self,
        alloc: &mut Allocation,
        (ends, is_preempted): (Option<Time>, bool),
    ) {
        alloc.saves.iter_mut().for_each(|saves| saves.ends = ends);
        match is_preempted {
            true => self.call_for_save(alloc, SaveCause::Preemption),
            false => self.send_plans(alloc),
        }
    }

    pub(super) fn limit_total_time(&mut self, alloc: &Allocation, earliest: Time) {
        let started = alloc.marks.started.filter(|_| alloc.ending().is_none());
        if let Some((resumable, started)) = alloc.demand.resumable.as_ref().zip(started) {
            let grace = if alloc.adopted.is_some() { Duration::ZERO } else { TOTAL_TIME_GRACE };
            let left = resumable.total_time.saturating_add(grace).saturating_sub(resumable.used);
            self.timers.set(Timer::TotalTime(alloc.id), earliest.max(started + left));
        }
    }

    pub(crate) fn total_time_is_up(&mut self, alloc: &mut Allocation) {
        self.end(alloc, Ending::Failed("it ran past its total time".into()));
    }
}

/// How a resumable job's allocation has ended, given how any other's would have.
pub(super) fn ending(alloc: &Allocation) -> Option<Ending> {
    let (saves, end) = (alloc.saves.as_ref()?, alloc.placeholder.end);
    let is_cancelled = alloc.adopted.is_some()
        && (alloc.placeholder.cancelling || end.is_some_and(JobEnd::is_cancellation));
    let unsaved = saves
        .failure
        .as_ref()
        .map(|it| format!("; it could not be saved: {it}"))
        .unwrap_or_default();
    Some(match alloc.ending()? {
        Ending::Cancelled => return None,
        Ending::Checkpointed | Ending::Fault(_) if is_cancelled => Ending::Cancelled,
        _ if alloc.is_saved() && alloc.adopted.is_some() && !alloc.will_restart() => {
            Ending::Failed("it was saved, but the scheduler has not requeued it".into())
        }
        _ if alloc.is_saved() => Ending::Checkpointed,
        Ending::Failed(_) | Ending::Exited(topcluster_model::Exit::TimedOut)
            if end == Some(JobEnd::TimedOut) =>
        {
            let reason = format!("the scheduler ended it at its time limit{unsaved}");
            if alloc.demand.checkpoint().is_some() {
                Ending::Fault(reason)
            } else {
                Ending::Failed(reason)
            }
        }
        Ending::Fault(reason) => Ending::Fault(format!("{reason}{unsaved}")),
        _ => return None,
    })
}
