//! Taking requests, and letting them go to the scheduler when there is room.

use std::sync::Arc;
use std::time::Duration;

use topcluster_model::Name;

use crate::lanes::Turn;
use crate::timer::Timer;
use crate::{Allocation, AllocationId, Demand, Engine, Purpose, RecordKey, Refusal, Request, Wait};

/// Submissions in flight at most. A full queue then wastes few calls, and none waits long.
const MAX_SUBMITTING: usize = 8;
const QUEUE_FULL_RETRY: Duration = Duration::from_secs(15);
/// A queue that stays full this long, with none of the owner's jobs in it, is closed to the owner.
const QUEUE_FULL_TIMEOUT: Duration = Duration::from_secs(3600);

impl Engine {
    /// Refuses a demand that no host or image could ever meet.
    pub fn admit(&mut self, demand: &Demand) -> Result<(), Refusal> {
        self.cluster.admit(demand)
    }

    /// Absent if one of the job's queues has no limit.
    pub fn longest_wall_time(&self, needs: &crate::demand::Needs) -> Option<Duration> {
        let limits =
            self.cluster.queues_of(needs).map(|queue| queue.max_wall_time.unwrap_or(Duration::MAX));
        limits.max().filter(|most| *most != Duration::MAX)
    }

    /// Saves memory, since most jobs have the same needs as many others.
    pub fn share_needs(&mut self, demand: &mut Demand) {
        demand.needs = self.cluster.eligibility(demand).needs.clone();
    }

    /// The hosts that are up and could meet the demand.
    pub fn hosts_for(&mut self, demand: &Demand) -> Vec<Name> {
        let allowed = self.cluster.eligibility(demand).allowed.clone();
        allowed.iter().map(|host| self.cluster.host(host).name.clone()).collect()
    }

    /// Counts a new job towards the popularity of its applications.
    pub fn count_demand(&mut self, demand: &Demand) {
        for app in &demand.needs.stack {
            // Hosts may have reported copies of an application that no job had asked for.
            if !self.usage.apps.contains_key(&app.digest) {
                let copies = self.cluster.with_app.get(&app.digest).count();
                self.usage.app_mut(app).replicas = copies as u32;
                self.changed(RecordKey::App(app.digest.clone()));
            }
        }
        if demand.purpose == Purpose::Payload {
            let (now, half_life) = (self.now, self.config.demand_half_life);
            self.usage.requests.add(now, half_life);
            self.changed(RecordKey::Totals);
            for app in &demand.needs.stack {
                self.usage.app_mut(app).requests.add(now, half_life);
                self.changed(RecordKey::App(app.digest.clone()));
            }
        }
    }

    /// The request becomes an allocation with its `Submit` call. A repeat before then is ignored.
    pub fn request(&mut self, request: Request) {
        if !self.backlog.requests.contains_key(&request.id) {
            self.usage.count_queued(&request.demand.needs.stack, 1);
            self.backlog.lanes.push(&request.demand.lane, Turn::new(request.id, request.urgent));
            self.backlog.requests.insert(request.id, (request, None));
        }
    }

    /// Drops a request that has not become an allocation.
    pub fn withdraw(&mut self, id: AllocationId) {
        if let Some((request, _)) = self.backlog.requests.remove(&id) {
            self.usage.count_queued(&request.demand.needs.stack, -1);
        }
    }

    pub fn wait_of(&self, id: AllocationId) -> Option<&Wait> {
        self.backlog.requests.get(&id)?.1.as_ref()
    }

    /// Changes which hosts a request or a pending placeholder may have. It keeps its place.
    pub fn redirect(&mut self, id: AllocationId, demand: Arc<Demand>) {
        self.timers.set_by(Timer::SiteChanged, self.now);
        if let Some((request, _)) = self.backlog.requests.get_mut(&id) {
            request.demand = demand;
        } else if self.allocation(id).is_some_and(Allocation::is_pending) {
            self.with(id, |_, alloc| alloc.demand = demand);
        }
    }

    pub(crate) fn submit_from_backlog(&mut self) {
        let cap = self.config.max_pending_placeholders;
        while !self.backlog.paused
            && self.placeholders.submitting.len() < MAX_SUBMITTING
            && let Some(turn) = self.backlog.lanes.pop(self.placeholders.pending.len(), cap)
        {
            let Some((request, wait)) = self.backlog.requests.get_mut(&turn.id) else { continue };
            if let Some((reason, turns)) = self.backlog.over_limit.get_mut(&request.demand.lane) {
                *wait = Some(Wait::QueueFull(reason.clone()));
                turns.push(turn);
                continue;
            }
            let eligibility = self.cluster.eligibility(&request.demand);
            if !eligibility.could_run_now(request.demand.shape) {
                *wait = Some(Wait::Hosts);
                self.backlog.short_of_hosts.push((request.demand.lane.clone(), turn));
            } else if let Some((request, _)) = self.backlog.requests.remove(&turn.id) {
                self.submit_placeholder(request, &eligibility);
            }
        }
    }

    /// Drops the turns that withdrawn requests have left, and the refusals that count no longer.
    pub(crate) fn forget_stale_waits(&mut self) {
        let (backlog, now) = (&mut self.backlog, self.now);
        backlog.short_of_hosts.retain(|(_, turn)| backlog.requests.contains_key(&turn.id));
        backlog.refused_while_empty.retain(|_, (_, latest)| now - *latest <= QUEUE_FULL_TIMEOUT);
    }

    /// Makes a lane wait because its queue is full. Returns false if waiting has proved useless.
    pub(super) fn wait_for_room(
        &mut self,
        Demand { lane, owner, .. }: &Demand,
        reason: &str,
    ) -> bool {
        let now = self.now;
        let others =
            self.placeholders.owners.get(owner).into_iter().flat_map(|it| it.open.values());
        let has_others =
            others.filter_map(|id| self.allocation(*id)).any(|it| it.placeholder.id.is_some());
        let (first, latest) =
            self.backlog.refused_while_empty.entry(lane.clone()).or_insert((now, now));
        if has_others || now - *latest > QUEUE_FULL_TIMEOUT {
            *first = now;
        }
        *latest = now;
        if now - *first >= QUEUE_FULL_TIMEOUT {
            return false;
        }
        self.backlog.over_limit.entry(lane.clone()).or_default().0 = reason.into();
        self.timers.set_by(Timer::LaneRetry(lane.clone()), now + QUEUE_FULL_RETRY);
        true
    }
}
