//! Steers a parallel job's placeholder towards hosts that lie close together.
//!
//! Any job prefers the best of its `candidates`. A communication-heavy one is also confined to one
//! latency group for a while, since on a busy site a preference seldom has room.

use std::sync::Arc;
use std::time::Duration;

use topcluster_placement::Topology;

use super::candidates::{Candidate, Region};
use crate::hosts::{Eligibility, Group, Groups, room, units};
use crate::timer::Timer;
use crate::{Allocation, Engine, HostChoice, HostId, HostSet, Locality, RecordKey};

/// A group that seems free may be full of the site's other jobs. A confined placeholder that has
/// not started after this long tries the next.
const TURN: Duration = Duration::from_secs(60);

type Steering = (HostChoice, Option<Locality>);

impl Engine {
    /// The topology's nodes are numbered as the hosts' ids. It is not stored, and is computed again
    /// from the measurements after a restart.
    pub fn set_topology(&mut self, topology: Arc<Topology>) {
        let id = |node: usize| HostId(node as u32);
        let groups = topology.grouping().groups.iter().filter(|group| group.nodes.len() > 1);
        let groups = groups.map(|group| Group {
            leader: id(group.leader),
            hosts: group.nodes.iter().copied().map(id).collect(),
        });
        let all: Vec<_> = groups.collect();
        if !all.iter().map(|it| &it.hosts).eq(self.cluster.groups.all.iter().map(|it| &it.hosts)) {
            self.timers.set_by(Timer::SiteChanged, self.now);
        }
        self.cluster.groups = Groups { topology, all };
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.cluster.groups.topology
    }

    /// Only a placeholder that `is_next` in the queue gets a preference.
    pub(crate) fn steer(
        &mut self,
        alloc: &mut Allocation,
        eligibility: &Arc<Eligibility>,
        is_next: bool,
    ) -> HostChoice {
        let minds_latency = self.minds_latency(alloc, eligibility);
        let is_indifferent = !minds_latency && eligibility.allowed.is_subset(&eligibility.equipped);
        if let Some(pending) = alloc.pending_mut() {
            (pending.eligibility, pending.is_indifferent) =
                (Some(eligibility.clone()), is_indifferent);
        }
        let near = minds_latency.then(|| self.near_hosts(alloc, eligibility, is_next));
        let (hosts, locality) = match near.flatten() {
            Some(steering) => steering,
            None if is_next && !is_indifferent => (self.choose_hosts(alloc, eligibility), None),
            None => (HostChoice { allowed: eligibility.allowed.clone(), preferred: None }, None),
        };
        if let Some(Locality::Confined { until, .. }) = locality {
            let next_turn = alloc.since + TURN.saturating_mul(self.turns_waited(alloc) + 1);
            let due = if is_next { next_turn.min(until) } else { until };
            self.timers.set(Timer::NextGroup(alloc.id), due);
        }
        if std::mem::replace(&mut alloc.locality, locality) != locality {
            self.changed(RecordKey::Allocation(alloc.id));
        }
        hosts
    }

    fn minds_latency(
        &self,
        Allocation { demand, .. }: &Allocation,
        eligibility: &Eligibility,
    ) -> bool {
        units(demand.shape) > 1
            && (demand.needs.closeness.lambda().is_some() || !self.is_flat(&eligibility.allowed))
    }

    fn is_flat(&self, hosts: &HostSet) -> bool {
        let groups = &self.cluster.groups.all;
        groups.is_empty() || groups.iter().any(|group| hosts.is_subset(&group.hosts))
    }

    fn near_hosts(
        &self,
        alloc: &Allocation,
        eligibility: &Eligibility,
        is_next: bool,
    ) -> Option<Steering> {
        let (demand, allowed, groups) =
            (&alloc.demand, &eligibility.allowed, &self.cluster.groups.all);
        let until = alloc.since + self.config.group_wait;
        let waits = demand.needs.closeness.communication_heavy
            && self.now < until
            && !self.is_flat(allowed);
        let confined = |group: &Group, preferred: Option<&HostSet>| {
            let locality = Locality::Confined { leader: group.leader, until };
            (choice(Arc::new(allowed.intersection(&group.hosts)), preferred), Some(locality))
        };
        let large_enough = || groups.iter().filter(|it| self.could_fit(alloc, allowed, it));
        if !is_next {
            let groups: Vec<_> = waits.then(large_enough)?.collect();
            let own = (alloc.id.job.0 as usize).checked_rem(groups.len())?;
            return Some(confined(groups[own], None));
        }

        let candidates = self.candidates(alloc, eligibility);
        let in_groups: Vec<_> = candidates.iter().filter_map(Candidate::in_group).collect();
        let free = self.free_hosts(alloc, eligibility);
        let freest = || large_enough().max_by_key(|it| it.hosts.intersection(&free).count());
        if waits
            && in_groups.is_empty()
            && let Some(group) = freest()
        {
            return Some(confined(group, None));
        }
        let best = candidates.first()?;
        let turn = self.turns_waited(alloc) as usize;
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

    fn turns_waited(&self, alloc: &Allocation) -> u32 {
        (self.now - alloc.since).div_duration_f64(TURN) as u32
    }

    /// Whether the group has room for the job when all of its hosts are idle.
    fn could_fit(&self, alloc: &Allocation, allowed: &HostSet, group: &Group) -> bool {
        let (shape, hosts) = (alloc.demand.shape, allowed.intersection(&group.hosts));
        let mut total = 0;
        hosts.iter().filter_map(|host| self.cluster.host(host).listing.as_ref()).any(|listing| {
            total += room(listing, listing.cores, &alloc.demand);
            total >= units(shape)
        })
    }
}

fn choice(allowed: Arc<HostSet>, preferred: Option<&HostSet>) -> HostChoice {
    let preferred = preferred.filter(|preferred| !allowed.is_subset(preferred));
    HostChoice { allowed, preferred: preferred.cloned().map(Arc::new) }
}
