//! Which nodes to ask for and which to give up. A node that serves goes only when enough others do.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::JobId;

use super::member::{Member, Stage};
use super::{Deployment, NodeJob, Site};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Nodes that never came to serve, since one last did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Setbacks {
    count: u32,
    retry_at: Duration,
    pub(super) last: Option<String>,
}

impl Setbacks {
    pub(super) fn add(&mut self, now: Duration, reason: String) {
        self.retry_at = now + (FIRST_PAUSE * (1 << self.count.min(16))).min(LONGEST_PAUSE);
        self.count = self.count.saturating_add(1);
        self.last = Some(reason);
    }
}

impl Deployment {
    pub(super) fn tend_roster(&mut self, now: Duration, site: &mut impl Site) {
        self.follow_jobs(now, site);
        self.balance_serving(now);
        for id in Vec::from_iter(self.jobs()) {
            if let Some(stage) = self.next_stage(id, now) {
                self.move_on(id, stage, now);
            }
        }
        if !self.stopping && self.planning.has_plan() {
            self.balance_requests(now, site);
        }
        for (id, member) in self.members.iter_mut().filter(|(_, it)| it.stage == Stage::Dismissed) {
            // One that ends by itself leaves its VM to the pool.
            let can_end = member.address.is_some() && !member.is_silent;
            if !can_end || now.saturating_sub(member.since) > self.service.silence() {
                site.cancel(*id);
                member.enter(Stage::Cancelled, now);
                self.changed = true;
            }
        }
    }

    fn follow_jobs(&mut self, now: Duration, site: &impl Site) {
        let silence = self.service.silence();
        self.members.retain(|id, member| {
            let place = match site.job(*id) {
                NodeJob::Waiting => None,
                NodeJob::Placed { host, since, is_drained } => {
                    member.must_move = is_drained;
                    Some((host, since))
                }
                NodeJob::Ended { reason } => {
                    if member.stage == Stage::Active && !member.has_served {
                        self.setbacks.add(now, format!("job {id} ended: {reason}"));
                    }
                    self.changed = true;
                    return false;
                }
            };
            let is_silent = member.address.is_some() && now.saturating_sub(member.heard) > silence;
            self.changed |= (&member.place, member.is_silent) != (&place, is_silent);
            (member.place, member.is_silent) = (place, is_silent);
            true
        });
    }

    pub(super) fn move_on(&mut self, id: JobId, stage: Stage, now: Duration) {
        if let Some(member) = self.members.get_mut(&id) {
            member.enter(stage, now);
            self.changed = true;
        }
    }

    /// Whether it needs a replacement.
    pub(super) fn is_due(&self, member: &Member, now: Duration) -> bool {
        let file = self.file_of(member);
        let notice = file.nodes.lead_time + file.nodes.drain;
        member.revision != self.revision
            || member.is_silent
            || member.must_move
            || member.expires(file).is_some_and(|expires| expires <= now + notice)
            || member.has_served && member.ailing_for(now) > file.start_patience()
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (JobId, &Member)> {
        let active = self.members.iter().filter(|(_, member)| member.stage == Stage::Active);
        active.map(|(id, member)| (*id, member))
    }

    /// The active nodes that need no replacement, from which the target is made up.
    pub(super) fn lasting(&self, now: Duration) -> impl Iterator<Item = (JobId, &Member)> {
        self.active().filter(move |(_, member)| !self.is_due(member, now))
    }

    /// The active nodes that serve, those most worth keeping first.
    pub(super) fn serving(&self, now: Duration) -> Vec<JobId> {
        let mut serving: Vec<_> = self.active().filter(|(_, member)| member.serves()).collect();
        serving.sort_by_key(|(id, member)| (self.is_due(member, now), Reverse(*id)));
        let mut on_host = HashMap::new();
        let rank = |(id, member): (JobId, &Member)| {
            let crowding = on_host.entry(member.host().map(String::from)).or_insert(0);
            *crowding += 1;
            ((self.is_due(member, now), *crowding), id)
        };
        let mut ranked: Vec<_> = serving.into_iter().map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, id)| id).collect()
    }

    fn balance_serving(&mut self, now: Duration) {
        if self.stopping {
            return;
        }
        let serving = self.serving(now);
        let on_way_out = self.members.iter().filter(|(_, member)| {
            matches!(member.stage, Stage::Leaving | Stage::Draining) && member.serves()
        });
        let missing = self.target.saturating_sub(serving.len());
        for id in Vec::from_iter(on_way_out.map(|(id, _)| *id).take(missing)) {
            self.move_on(id, Stage::Active, now);
        }
        for id in serving.into_iter().skip(self.target) {
            self.move_on(id, Stage::Leaving, now);
        }
    }

    fn next_stage(&mut self, id: JobId, now: Duration) -> Option<Stage> {
        let member = self.members.get(&id)?;
        let (file, age) = (self.file_of(member), now.saturating_sub(member.since));
        let patience = file.start_patience();
        match member.stage {
            Stage::Dismissed | Stage::Cancelled => None,
            _ if !member.has_served && (self.stopping || self.is_due(member, now)) => {
                Some(Stage::Dismissed)
            }
            Stage::Active | Stage::Leaving if self.stopping => Some(Stage::Draining),
            Stage::Active if member.serves() => None,
            Stage::Active if member.has_served => {
                // With none serving, the fault is more likely the master's link or a backend's.
                let others = self.active().filter(|(_, other)| other.serves()).count();
                let is_overdue = member.ailing_for(now) > patience + file.nodes.lead_time;
                let can_go = others >= self.target || is_overdue && others > 0;
                (can_go && self.is_due(member, now)).then_some(Stage::Dismissed)
            }
            Stage::Active => {
                (member.ailing_for(now) > patience + file.nodes.lead_time).then(|| {
                    self.setbacks.add(now, format!("the components of job {id} did not all start"));
                    Stage::Dismissed
                })
            }
            Stage::Leaving => {
                (self.has_taken_over(now) || age > patience).then_some(Stage::Draining)
            }
            Stage::Draining => (age >= file.nodes.drain).then_some(Stage::Dismissed),
        }
    }

    fn balance_requests(&mut self, now: Duration, site: &mut impl Site) {
        self.widen_requests(now, site);
        let wanted = self.target + usize::from(self.could_spread(now, site));
        let lasting = self.lasting(now).count();
        let mut unproven: Vec<_> = self.lasting(now).filter(|(_, it)| !it.has_served).collect();
        unproven.sort_by_key(|(id, member)| (member.place.is_some(), Reverse(*id)));
        let surplus = unproven.iter().map(|(id, _)| *id).take(lasting.saturating_sub(wanted));
        for id in Vec::from_iter(surplus) {
            self.move_on(id, Stage::Dismissed, now);
        }
        // Each node may have its replacement beside it, and no more.
        let room = (2 * self.service.nodes.max).saturating_sub(self.members.len());
        let missing = wanted.saturating_sub(lasting).min(room);
        if missing > 0 && now >= self.setbacks.retry_at {
            self.request_nodes(missing, now, site);
        }
    }
}
