//! Steers a parallel job's hold towards hosts that lie close together.
//!
//! Any job prefers the best of its `candidates`. A communication-heavy one is also confined to one
//! latency group for a while, since on a busy site a preference seldom has room.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_placement::Topology;

use super::candidates::{Candidate, Region};
use super::eligibility::{room, units};
use super::{Eligibility, HostChoice, HostId, HostSet};
use crate::timers::Timer;
use crate::{Engine, Job, RecordKey, Time};

/// A group that seems free may be full of the site's other jobs. A confined hold that has not
/// started after this long tries the next.
const TURN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Locality {
    /// It prefers this group, the best of those that have room.
    Group { leader: HostId, with_room: usize },
    /// It may start only in this group, until then.
    Confined { leader: HostId, until: Time },
    /// No group has room, so it prefers this many that lie near each other.
    Spanning { groups: usize },
    /// Hosts of several groups are ready this much sooner, which is more than it loses there.
    Sooner(Duration),
    /// The best hosts are not those of one group.
    Best,
}

#[derive(Default)]
pub(super) struct Groups {
    pub(super) topology: Arc<Topology>,
    /// Those of more than one host.
    pub(super) all: Vec<Group>,
}

pub(super) struct Group {
    pub(super) leader: HostId,
    pub(super) hosts: HostSet,
}

type Steering = (HostChoice, Option<Locality>);

impl Engine {
    /// Its nodes are numbered as the hosts' ids. It is not among the records: a driver keeps the
    /// measurements, and gives it again after a restart.
    pub fn set_topology(&mut self, now: Time, topology: Arc<Topology>) {
        self.now = now;
        let id = |node: usize| HostId(node as u32);
        let groups = topology.grouping().groups.iter().filter(|group| group.nodes.len() > 1);
        let groups = groups.map(|group| Group {
            leader: id(group.leader),
            hosts: group.nodes.iter().copied().map(id).collect(),
        });
        let all: Vec<_> = groups.collect();
        if !all.iter().map(|it| &it.hosts).eq(self.site.groups.all.iter().map(|it| &it.hosts)) {
            self.timers.set_by(Timer::SiteChanged, now);
        }
        self.site.groups = Groups { topology, all };
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.site.groups.topology
    }

    /// Only a hold that `is_next` in the queue gets a preference.
    pub(crate) fn steer(
        &mut self,
        job: &mut Job,
        eligibility: &Eligibility,
        is_next: bool,
    ) -> HostChoice {
        let (hosts, locality) = match self.near_hosts(job, eligibility, is_next) {
            Some(steering) => steering,
            None if is_next => (self.choose_hosts(job, eligibility), None),
            None => (HostChoice { allowed: eligibility.allowed.clone(), preferred: None }, None),
        };
        if let Some(Locality::Confined { until, .. }) = locality {
            let next_turn = job.attempt.since + TURN.saturating_mul(self.turns_waited(job) + 1);
            let due = if is_next { next_turn.min(until) } else { until };
            self.timers.set(Timer::NextGroup(job.id), due);
        }
        if std::mem::replace(&mut job.attempt.locality, locality) != locality {
            self.changed(RecordKey::Job(job.id));
        }
        hosts
    }

    fn near_hosts(&self, job: &Job, eligibility: &Eligibility, is_next: bool) -> Option<Steering> {
        let (demand, allowed, groups) = (&job.demand, &eligibility.allowed, &self.site.groups.all);
        let is_flat = || groups.is_empty() || groups.iter().any(|it| allowed.is_subset(&it.hosts));
        if units(demand.shape) < 2 || demand.needs.closeness.lambda().is_none() && is_flat() {
            return None;
        }
        let until = job.attempt.since + self.config.group_wait;
        let waits = demand.needs.closeness.communication_heavy && self.now < until && !is_flat();
        let confined = |group: &Group, preferred: Option<&HostSet>| {
            let locality = Locality::Confined { leader: group.leader, until };
            (choice(Arc::new(allowed.intersection(&group.hosts)), preferred), Some(locality))
        };
        let large_enough = || groups.iter().filter(|it| self.could_hold(job, allowed, it));
        if !is_next {
            let groups: Vec<_> = waits.then(large_enough)?.collect();
            let own = (job.id.0 as usize).checked_rem(groups.len())?;
            return Some(confined(groups[own], None));
        }

        let candidates = self.candidates(job, eligibility);
        let in_groups: Vec<_> = candidates.iter().filter_map(Candidate::in_group).collect();
        let free = self.free_hosts(job, eligibility);
        let freest = || large_enough().max_by_key(|it| it.hosts.intersection(&free).count());
        if waits
            && in_groups.is_empty()
            && let Some(group) = freest()
        {
            return Some(confined(group, None));
        }
        let best = candidates.first()?;
        let turn = self.turns_waited(job) as usize;
        if waits && !in_groups.is_empty() && (turn > 0 || best.in_group().is_some()) {
            let (group, preferred) = in_groups[turn % in_groups.len()];
            return Some(confined(group, Some(preferred)));
        }
        let locality = match best.region {
            Region::Group(group) => {
                Some(Locality::Group { leader: group.leader, with_room: in_groups.len() })
            }
            Region::Spanning(groups) => Some(Locality::Spanning { groups }),
            Region::Site => {
                candidates.get(1).map(|next| match next.ready.checked_sub(best.ready) {
                    Some(sooner) if !sooner.is_zero() => Locality::Sooner(sooner),
                    _ => Locality::Best,
                })
            }
        };
        Some((choice(allowed.clone(), Some(&best.preferred)), locality))
    }

    fn turns_waited(&self, job: &Job) -> u32 {
        (self.now - job.attempt.since).div_duration_f64(TURN) as u32
    }

    /// Once it is idle.
    fn could_hold(&self, job: &Job, allowed: &HostSet, group: &Group) -> bool {
        let (shape, hosts) = (job.demand.shape, allowed.intersection(&group.hosts));
        let mut total = 0;
        hosts.iter().filter_map(|host| self.site.host(host).listing.as_ref()).any(|listing| {
            total += room(listing, listing.cores, &job.demand);
            total >= units(shape)
        })
    }
}

fn choice(allowed: Arc<HostSet>, preferred: Option<&HostSet>) -> HostChoice {
    let preferred = preferred.filter(|preferred| !allowed.is_subset(preferred));
    HostChoice { allowed, preferred: preferred.cloned().map(Arc::new) }
}
