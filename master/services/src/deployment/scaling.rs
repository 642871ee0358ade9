//! Which nodes to request and which to retire. A serving node retires only when enough others
//! serve.

use std::cmp::Reverse;
use std::time::Duration;

use topcluster_model::JobId;

use super::node::Stage;
use super::node_jobs::{NodeJob, NodeJobs};
use super::plan_request::PlanRequest;
use super::state::Deployment;

impl Deployment {
    /// Returns a request if a new plan is needed. No other follows until its result is adopted.
    pub fn advance(&mut self, now: Duration, jobs: &mut impl NodeJobs) -> Option<PlanRequest> {
        self.changed |= self.traffic.advance(now, &self.service);
        self.follow_jobs(now, jobs);
        self.balance_serving(now);
        if !self.active().any(|(_, node)| node.serves()) {
            self.last_outage = now;
        }
        for id in Vec::from_iter(self.jobs()) {
            if let Some(stage) = self.next_stage(id, now) {
                self.set_stage(id, stage, now);
            }
        }
        if !self.stopping && self.planning.adopted.is_some() {
            self.balance_requests(now, jobs);
        }
        for (id, node) in self.nodes.iter_mut().filter(|(_, it)| it.stage == Stage::Dismissed) {
            // A node that ends by itself leaves its VM to the pool, so give it time before
            // cancelling.
            let can_end = node.address.is_some() && !node.is_silent;
            if !can_end || now.saturating_sub(node.since) > self.service.report_timeout() {
                jobs.cancel(*id);
                node.enter(Stage::Cancelled, now);
                self.changed = true;
            }
        }
        self.earlier.retain(|revision, _| self.nodes.values().any(|it| it.revision == *revision));
        self.give_instances(now);
        self.plan_request(now)
    }

    fn follow_jobs(&mut self, now: Duration, jobs: &impl NodeJobs) {
        let report_timeout = self.service.report_timeout();
        self.nodes.retain(|id, node| {
            let place = match jobs.job(*id) {
                NodeJob::Waiting => None,
                NodeJob::Placed { host, since, is_drained } => {
                    node.must_move = is_drained;
                    Some((host, since))
                }
                NodeJob::Ended { reason } => {
                    if node.stage == Stage::Active && !node.has_served {
                        self.start_failures.add(now, format!("job {id} ended: {reason}"));
                    }
                    self.changed = true;
                    return false;
                }
            };
            let is_silent =
                node.address.is_some() && now.saturating_sub(node.last_report) > report_timeout;
            self.changed |= (&node.place, node.is_silent) != (&place, is_silent);
            (node.place, node.is_silent) = (place, is_silent);
            true
        });
    }

    fn balance_serving(&mut self, now: Duration) {
        if self.stopping {
            return;
        }
        let serving = self.serving(now);
        let on_way_out = self.nodes.iter().filter(|(_, node)| {
            matches!(node.stage, Stage::Leaving | Stage::Draining) && node.serves()
        });
        let missing = self.target.saturating_sub(serving.len());
        for id in Vec::from_iter(on_way_out.map(|(id, _)| *id).take(missing)) {
            self.set_stage(id, Stage::Active, now);
        }
        for id in serving.into_iter().skip(self.target) {
            self.set_stage(id, Stage::Leaving, now);
        }
    }

    fn next_stage(&mut self, id: JobId, now: Duration) -> Option<Stage> {
        let node = self.nodes.get(&id)?;
        let (file, age) = (self.file_of(node), now.saturating_sub(node.since));
        let timeout = file.start_timeout();
        let patience = timeout + file.nodes.lead_time;
        let is_overdue = node.unhealthy_for(now) > patience;
        match node.stage {
            Stage::Dismissed | Stage::Cancelled => None,
            _ if !node.has_served && (self.stopping || self.needs_replacement(node, now)) => {
                Some(Stage::Dismissed)
            }
            Stage::Active | Stage::Leaving if self.stopping => Some(Stage::Draining),
            Stage::Active if node.serves() => None,
            Stage::Active if node.has_served => {
                // While no node serves, the fault is more likely in the master's link or in a
                // backend, so that time is not held against this one.
                let others = self.active().filter(|(_, other)| other.serves()).count();
                let can_go = others >= self.target
                    || is_overdue && now.saturating_sub(self.last_outage) > patience;
                (can_go && self.needs_replacement(node, now)).then_some(Stage::Dismissed)
            }
            Stage::Active => is_overdue.then(|| {
                let reason = format!("the components of job {id} did not all start");
                self.start_failures.add(now, reason);
                Stage::Dismissed
            }),
            Stage::Leaving => {
                (self.has_taken_over(now) || age > timeout).then_some(Stage::Draining)
            }
            Stage::Draining => (age >= file.nodes.drain).then_some(Stage::Dismissed),
        }
    }

    fn balance_requests(&mut self, now: Duration, jobs: &mut impl NodeJobs) {
        self.widen_requests(now, jobs);
        let wanted = self.target + usize::from(self.could_spread(now, jobs));
        let retained = self.retained(now).count();
        let mut starting: Vec<_> = self.retained(now).filter(|(_, it)| !it.has_served).collect();
        starting.sort_by_key(|(id, node)| (node.place.is_some(), Reverse(*id)));
        let surplus = starting.iter().map(|(id, _)| *id).take(retained.saturating_sub(wanted));
        for id in Vec::from_iter(surplus) {
            self.set_stage(id, Stage::Dismissed, now);
        }
        // At most, each node has one replacement beside it.
        let room = (2 * self.service.nodes.max).saturating_sub(self.nodes.len());
        let missing = wanted.saturating_sub(retained).min(room);
        if missing > 0 && now >= self.start_failures.retry_at {
            self.request_nodes(missing, now, jobs);
        }
    }
}
