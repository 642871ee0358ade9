//! Where a parallel job could start now, and what each place would cost it in time.

use std::time::Duration;

use topcluster_model::Obtained;

use super::ranking::{Ranks, Taken};
use crate::hosts::{Eligibility, Group, units};
use crate::{Allocation, App, Engine, HostId, HostSet, Vm};

/// Of the groups with room, this many are weighed.
const MAX_GROUPS: usize = 8;
/// The run time of a job that gives no wall time.
const ASSUMED_RUN: Duration = Duration::from_secs(3600);
const USUAL_LAMBDA: f64 = 0.5;

#[derive(Clone, Copy)]
pub(super) enum Region<'a> {
    Group(&'a Group),
    /// The hosts of this many groups.
    Spanning(usize),
    Site,
}

pub(super) struct Candidate<'a> {
    pub(super) region: Region<'a>,
    pub(super) preferred: HostSet,
    /// The time until the last of the nodes has its VM and applications.
    pub(super) ready: Duration,
    /// Seconds by which distance and slow hosts lengthen the run.
    loss: f64,
}

impl<'a> Candidate<'a> {
    pub(super) fn in_group(&self) -> Option<(&'a Group, &HostSet)> {
        let Region::Group(group) = self.region else { return None };
        Some((group, &self.preferred))
    }

    fn outweighs(&self, earlier: &Self) -> bool {
        self.loss < earlier.loss
            && self.loss + self.ready.as_secs_f64() < earlier.loss + earlier.ready.as_secs_f64()
    }
}

impl Engine {
    /// The best comes first. The others follow by their hosts' rank, and then smallest first.
    pub(super) fn candidates(
        &self,
        alloc: &Allocation,
        eligibility: &Eligibility,
    ) -> Vec<Candidate<'_>> {
        let (ranks, free) =
            (self.ranks(&alloc.demand, eligibility), self.free_hosts(alloc, eligibility));
        let fit = |region, hosts: &HostSet| {
            let free = hosts.intersection(&free);
            let size = free.count();
            Some((
                self.take(alloc, &ranks, free)?,
                size,
                region,
                hosts.intersection(&eligibility.allowed),
            ))
        };
        let Some(anywhere) = fit(Region::Site, &eligibility.allowed) else { return Vec::new() };
        let groups = self.cluster.groups.all.iter();
        let mut fits: Vec<_> = groups.filter_map(|it| fit(Region::Group(it), &it.hosts)).collect();
        if fits.is_empty() {
            let spanning = self.nearest_groups(alloc, &free);
            fits.extend(spanning.and_then(|(count, hosts)| fit(Region::Spanning(count), &hosts)));
        }
        fits.sort_by_key(|(taken, size, ..)| (taken.worst, *size));
        fits.truncate(MAX_GROUPS);
        fits.insert(fits.partition_point(|fit| fit.0.worst <= anywhere.0.worst), anywhere);

        let weighed = fits
            .into_iter()
            .map(|(taken, _, region, hosts)| self.weigh(alloc, &ranks, region, &hosts, taken));
        let mut candidates: Vec<_> = weighed.collect();
        let better = |best: usize, next: usize| {
            if candidates[next].outweighs(&candidates[best]) { next } else { best }
        };
        let best = (1..candidates.len()).fold(0, better);
        candidates[..=best].rotate_right(1);
        candidates
    }

    /// The group with the most free hosts, and as many of those nearest to it as the job needs.
    fn nearest_groups(&self, alloc: &Allocation, free: &HostSet) -> Option<(usize, HostSet)> {
        let topology = self.topology();
        let groups =
            self.cluster.groups.all.iter().map(|it| (it.hosts.intersection(free).count(), it));
        let mut groups: Vec<_> = groups.filter(|(size, _)| *size > 0).collect();
        let centre = groups.iter().rev().max_by_key(|(size, _)| *size)?.1.leader;
        // Groups that are about as far count as equal, and of those the fullest go first.
        groups.sort_by_cached_key(|(size, group)| {
            let latency = topology.latency(centre.0 as usize, group.leader.0 as usize);
            let distance = latency.map_or(i32::MAX, |latency| latency.log2().round() as i32);
            (group.leader != centre, distance, std::cmp::Reverse(*size))
        });
        let (mut hosts, mut room) = (HostSet::default(), 0);
        let last = groups.iter().position(|(_, group)| {
            hosts = hosts.union(&group.hosts);
            let free = group.hosts.intersection(free);
            room += free.iter().map(|host| self.free_room(&alloc.demand, host)).sum::<u64>();
            room >= units(alloc.demand.shape)
        })?;
        Some((last + 1, hosts))
    }

    fn weigh<'a>(
        &self,
        alloc: &Allocation,
        ranks: &Ranks,
        region: Region<'a>,
        hosts: &HostSet,
        taken: Taken,
    ) -> Candidate<'a> {
        let closeness = alloc.demand.needs.closeness;
        let equals = taken.all_are_equal.then(|| hosts.intersection(&ranks[taken.worst].1));
        let picked = equals
            .as_ref()
            .zip(closeness.lambda())
            .and_then(|(equals, lambda)| self.pick(alloc, equals, taken.hosts.count(), lambda));
        let chosen = picked.as_ref().unwrap_or(&taken.hosts);
        let ready = chosen.iter().map(|host| self.time_to_prepare(alloc, host)).max();
        // The scheduler may take any of the preferred hosts, so all of them are priced.
        let preferred = picked.or(equals).unwrap_or(taken.hosts);
        let nodes: Vec<_> = preferred.iter().map(|host| host.0 as usize).collect();

        let topology = self.topology();
        let share_lost = match (closeness.lambda(), region) {
            (Some(lambda), _) => {
                let powers = nodes.iter().filter_map(|&node| topology.power(node));
                let slowness = 1.0 - powers.fold(1.0, f64::min);
                lambda * topology.remoteness(&nodes) + (1.0 - lambda) * slowness
            }
            (None, Region::Group(_)) => 0.0,
            (None, _) if closeness.communication_heavy => topology.remoteness(&nodes),
            (None, _) => USUAL_LAMBDA * topology.remoteness(&nodes),
        };
        let loss = share_lost * alloc.demand.wall_time.unwrap_or(ASSUMED_RUN).as_secs_f64();
        Candidate { region, preferred, ready: ready.unwrap_or_default(), loss }
    }

    /// The best `count` of equally ready hosts, unless those lack the cores.
    fn pick(
        &self,
        alloc: &Allocation,
        equals: &HostSet,
        count: usize,
        lambda: f64,
    ) -> Option<HostSet> {
        let room = |host: HostId| self.free_room(&alloc.demand, host);
        let free = equals.iter().filter(|&host| room(host) > 0).map(|host| host.0 as usize);
        let nodes = self.topology().choose(free.collect(), count, lambda);
        let hosts: HostSet = nodes.into_iter().map(|node| HostId(node as u32)).collect();
        (hosts.iter().map(room).sum::<u64>() >= units(alloc.demand.shape)).then_some(hosts)
    }

    fn time_to_prepare(&self, alloc: &Allocation, id: HostId) -> Duration {
        let (demand, host, costs) = (&alloc.demand, self.cluster.host(id), &self.config.costs);
        let share = self.free_room(demand, id).min(units(demand.shape)) as u32;
        let cores = demand.shape.least_per_host().saturating_mul(share);
        let kind =
            self.vm_kind(alloc, id, cores.min(self.config.max_cores_per_vm.unwrap_or(cores)));
        let vm = kind.as_ref().and_then(|kind| self.best_vm(alloc, id, kind));
        let obtained = vm.and_then(Vm::tier).map_or(Obtained::Cold, Obtained::from);
        let waking = kind.as_ref().map(|kind| {
            let image = self.usage.images.get(&kind.image);
            image.map_or(costs.boot, |image| image.cost(obtained, costs))
        });
        let bare_metal = host.facts.as_ref().filter(|_| kind.is_none());
        let stack = bare_metal
            .map_or_else(|| demand.needs.stack.iter().collect(), |it| it.to_install(&demand.needs));
        let is_missing = |app: &&App| match bare_metal {
            Some(_) => !self.cluster.with_app.get(&app.digest).contains(id),
            None => vm.is_none_or(|vm| !vm.has(&app.digest)),
        };
        let apps =
            stack.into_iter().filter(is_missing).filter_map(|it| self.usage.apps.get(&it.digest));
        apps.map(|app| app.deploy_cost(costs))
            .chain(waking)
            .fold(Duration::ZERO, Duration::saturating_add)
    }
}
