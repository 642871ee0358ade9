//! Submitting, revising and cancelling an allocation's placeholder.

use std::sync::Arc;
use std::time::Duration;

use topcluster_model::{AttemptId, JobEnd, Name, SchedulerError, SchedulerJobId};

use crate::allocation::{Placeholder, SubmitState};
use crate::hosts::Eligibility;
use crate::timer::Timer;
use crate::{
    Allocation, AllocationId, Ending, Engine, PlaceholderPlan, RecordKey, Request, SchedulerCall,
};

/// How many placeholders at the head of the queue have their preference kept fresh.
const KEPT_FRESH: usize = 4;
/// How long after a lost answer the scheduler may still be working on the submission.
pub(super) const LATE_SUBMISSION: Duration = Duration::from_secs(5);

impl Engine {
    pub(super) fn submit_placeholder(&mut self, request: Request, eligibility: &Arc<Eligibility>) {
        let mut alloc = Box::new(Allocation::new(request, self.now));
        let memory_mib = self.placeholder_memory_mib(&alloc, eligibility);
        let wall_time = self.placeholder_wall_time(&alloc, eligibility);
        (alloc.placeholder.memory_mib, alloc.placeholder.wall_time) = (memory_mib, wall_time);
        let hosts = self.steer(&mut alloc, eligibility, true);
        alloc.pending_mut().into_iter().for_each(|pending| pending.hosts = Some(hosts.clone()));
        let plan = PlaceholderPlan { memory_mib, wall_time, hosts, urgent: alloc.urgent };
        self.placeholders.submitting.insert(alloc.id);
        self.call(SchedulerCall::Submit { allocation: alloc.id, plan });
        self.add(alloc);
    }

    /// A script that the scheduler requeues keeps its id and learns of its restart, as it would on
    /// its own. So the placeholder lives on, as the allocation of the next attempt.
    pub(super) fn follow_requeue(&mut self, ended: &Allocation) {
        let id = AttemptId { number: ended.id.number + 1, ..ended.id };
        let (demand, unpadded) = (ended.demand.clone(), ended.unpadded);
        let mut next = Allocation::new(Request { id, demand, urgent: true, unpadded }, self.now);
        next.in_doubt = ended.in_doubt;
        next.placeholder = Placeholder {
            id: ended.placeholder.id.clone(),
            submission: SubmitState::Settled(self.now),
            memory_mib: ended.placeholder.memory_mib,
            wall_time: ended.placeholder.wall_time,
            restarts: ended.placeholder.restarts + 1,
            ..Placeholder::default()
        };
        self.usage.count_queued(&next.demand.needs.stack, 1);
        self.add(Box::new(next));
    }

    /// Puts an allocation into the engine, and into the indexes of placeholders.
    pub(super) fn add(&mut self, alloc: Box<Allocation>) {
        let owner = self.placeholders.owners.entry(alloc.demand.owner.clone()).or_default();
        owner.open.insert(alloc.submitted_as(), alloc.id);
        let ids = alloc.placeholder.id.iter().chain(&alloc.inner_job);
        self.placeholders.by_id.extend(ids.map(|id| (id.clone(), alloc.id)));
        if alloc.is_pending() && !alloc.had_hosts() && alloc.adopted.is_none() {
            self.placeholders.pending.insert(alloc.turn());
            self.backlog.lanes.add_pending(&alloc.demand.lane);
        }
        self.changed(RecordKey::Allocation(alloc.id));
        self.allocations.insert(alloc);
    }

    pub(super) fn forget_placeholder(&mut self, alloc: &Allocation) {
        if let Some(owner) = self.placeholders.owners.get_mut(&alloc.demand.owner) {
            owner.open.remove(&alloc.submitted_as());
            owner.last_active = self.now;
        }
        for id in alloc.placeholder.id.iter().chain(&alloc.inner_job) {
            // The scheduler may have given the id to another of our jobs by now.
            if self.placeholders.by_id.get(id) == Some(&alloc.id) {
                self.placeholders.by_id.remove(id);
            }
        }
    }

    pub(super) fn stop_pending(&mut self, alloc: &Allocation) {
        if self.placeholders.pending.remove(&alloc.turn()) {
            self.backlog.lanes.remove_pending(&alloc.demand.lane);
        }
    }

    pub(crate) fn submitted(
        &mut self,
        id: AllocationId,
        result: Result<SchedulerJobId, SchedulerError>,
    ) {
        self.placeholders.submitting.remove(&id);
        self.with(id, |engine, alloc| {
            let ending = match result {
                Ok(id) => return engine.placeholder_found(alloc, id.into()),
                Err(SchedulerError::Unanswered { .. }) => {
                    alloc.placeholder.submission =
                        SubmitState::Settled(engine.now + LATE_SUBMISSION);
                    return;
                }
                Err(SchedulerError::QueueFull { reason }) => {
                    match engine.wait_for_room(&alloc.demand, &reason) {
                        true => Ending::Withdrawn,
                        false => Ending::Failed(SchedulerError::Refused { reason }.to_string()),
                    }
                }
                Err(refusal) => match engine.unpadded_for_refusal(alloc) {
                    Some(unpadded) => {
                        alloc.unpadded = unpadded;
                        Ending::Withdrawn
                    }
                    None => Ending::Failed(refusal.to_string()),
                },
            };
            engine.placeholder_never_existed(alloc, ending);
        });
    }

    pub(super) fn placeholder_found(&mut self, alloc: &mut Allocation, id: Name) {
        alloc.placeholder.submission = SubmitState::Settled(self.now);
        alloc.placeholder.id = Some(id.clone());
        self.placeholders.by_id.insert(id, alloc.id);
        self.backlog.refused_while_empty.remove(&alloc.demand.lane);
        self.trim_placeholder(alloc);
        // The placeholder could not be revised or cancelled while it had no id.
        self.placeholders.preferences_stale = true;
        if alloc.placeholder.cancelling {
            self.cancel_placeholder(alloc);
        }
    }

    pub(super) fn placeholder_never_existed(&mut self, alloc: &mut Allocation, ending: Ending) {
        alloc.placeholder.submission = SubmitState::Unsent;
        self.end(alloc, ending);
    }

    /// A placeholder whose id is not known yet is cancelled as soon as it is.
    pub(super) fn cancel_placeholder(&mut self, alloc: &mut Allocation) {
        if alloc.placeholder.end.is_some() {
            return;
        }
        alloc.placeholder.cancelling = true;
        if let Some(id) = alloc.placeholder.id.clone() {
            self.call(SchedulerCall::Cancel { allocation: alloc.id, id });
            self.poll_owner_within(&alloc.demand.owner, Duration::ZERO);
        }
    }

    pub(crate) fn placeholder_ended(&mut self, alloc: &mut Allocation, end: JobEnd) {
        if alloc.placeholder.end.is_some() {
            return;
        }
        let keepers_waited = alloc.awaits_requeue();
        alloc.placeholder.was_taken_away |=
            !keepers_waited && matches!(end, JobEnd::Preempted | JobEnd::Requeued);
        alloc.placeholder.end = Some(end);
        self.end(alloc, Ending::PlaceholderLost);
        if keepers_waited {
            alloc.kept_shares().for_each(|share| self.send_dismiss(alloc, share.host));
        }
        // A start that failed may have made the scheduler close a host.
        if matches!(
            end,
            JobEnd::CancelledAtLaunch | JobEnd::CancelledAtOnce { .. } | JobEnd::Requeued
        ) {
            self.list_site_soon();
        }
        if alloc.kept_shares().next().is_some() {
            self.timers.set(Timer::Lease(alloc.id), self.now + self.config.lease);
        }
    }

    pub(crate) fn revise_next_placeholders(&mut self) {
        if std::mem::take(&mut self.placeholders.preferences_stale) && self.may_need_revising() {
            self.revise_placeholders(KEPT_FRESH);
        }
    }

    /// Free cores mean nothing to a job for which one host is as good as another.
    fn may_need_revising(&self) -> bool {
        let is_indifferent = |id| {
            self.allocation(id).and_then(Allocation::pending).is_some_and(|it| it.is_indifferent)
        };
        let pending = &self.placeholders.pending;
        !pending.is_empty() && self.timers.is_set(&Timer::SiteChanged)
            || !pending.iter().take(KEPT_FRESH).all(|turn| is_indifferent(turn.id))
    }

    pub(super) fn revise_placeholders(&mut self, count: usize) {
        let next = Vec::from_iter(self.placeholders.pending.iter().take(count).map(|turn| turn.id));
        for (place, &id) in next.iter().enumerate() {
            self.revise_placeholder(id);
            if place + 1 < next.len().min(KEPT_FRESH) {
                self.foresee_start(id);
            }
        }
        self.forget_foreseen_starts();
    }

    pub(crate) fn revise_placeholder(&mut self, allocation: AllocationId) {
        let Some(mut alloc) = self.allocations.take(allocation) else { return };
        let eligibility = self.cluster.eligibility(&alloc.demand);
        alloc.pending_mut().into_iter().for_each(|pending| pending.is_indifferent = false);
        // A scheduler refuses to leave a job too few hosts, and they are likely to come back.
        if let Some(id) = alloc.placeholder.id.clone()
            && self.placeholders.pending.contains(&alloc.turn())
            && eligibility.could_run_now(alloc.demand.shape)
        {
            let is_next =
                self.placeholders.pending.iter().take(KEPT_FRESH).any(|it| it.id == allocation);
            let hosts = self.steer(&mut alloc, &eligibility, is_next);
            if let Some(pending) =
                alloc.pending_mut().filter(|it| it.hosts.as_ref() != Some(&hosts))
            {
                pending.hosts = Some(hosts.clone());
                self.call(SchedulerCall::Revise { allocation, id, hosts });
            }
        }
        self.allocations.put_back(alloc);
    }
}
