//! Keepers coming and going, and the late choice between bare metal and a VM.

use topcluster_model::{FixedImage, Keeper, RunMode, Shape};

use super::adoption;
use crate::allocation::KeeperCores;
use crate::cache::Shelf;
use crate::node::Step;
use crate::{
    Allocation, AllocationState, Ending, Engine, HostId, HostOrder, Node, Placement, Purpose,
    RecordKey, ReleaseStage,
};

impl Engine {
    pub(crate) fn keeper_arrived(&mut self, host: HostId, keeper: &Keeper) {
        let allocation = keeper.attempt;
        let Some(alloc) = self.allocation(allocation) else { return };
        if self.cluster.host(host).keepers.contains_key(&allocation) {
            return;
        }
        let verified = alloc.adopted.as_ref().map(|it| adoption::verified(it, host, keeper));
        let keeper = verified.as_ref().unwrap_or(keeper);
        if expects(alloc, keeper, self.cluster.host_count()) {
            self.with(allocation, |engine, alloc| engine.add_share(alloc, host, keeper));
        } else {
            let (user, exit) = (alloc.demand.owner.clone(), Ending::Cancelled.exit());
            self.send(host, HostOrder::Dismiss { allocation, user, exit });
        }
    }

    /// The scheduler may have started the placeholder before it learned that a host was closed.
    pub(super) fn may_start(&self, alloc: &Allocation) -> bool {
        let serves = |host| {
            let host = self.cluster.host(host);
            let placed = host.facts.as_ref().and_then(|facts| facts.place(&alloc.demand.needs));
            host.health.serves(placed.and_then(|(_, image)| image))
        };
        !self.backlog.paused && alloc.kept_shares().all(|share| serves(share.host))
    }

    fn add_share(&mut self, alloc: &mut Allocation, host: HostId, keeper: &Keeper) {
        if alloc.shares.is_empty() {
            self.stop_pending(alloc);
            alloc.shares.resize(keeper.hosts as usize, None);
            alloc.awaited = keeper.hosts as usize;
        }
        let listing = self.cluster.host(host).listing.as_ref();
        let most = listing.map_or(alloc.demand.shape.least_per_host(), |listing| listing.cores);
        let share = KeeperCores {
            host,
            cores: keeper.cores.min(most),
            kept: true,
            first_rank: 0,
            ranks: 0,
        };
        alloc.shares[keeper.position as usize] = Some(share);
        alloc.awaited -= 1;
        self.book(alloc, keeper.position, &share);
        self.set_deadline(alloc);
    }

    pub(super) fn book(&mut self, alloc: &Allocation, position: u32, share: &KeeperCores) {
        self.cluster.host_mut(share.host).keepers.insert(alloc.id, position);
        self.cluster.book_cores(share.host, share.cores.into());
        self.placeholders.preferences_stale = true;
    }

    /// The host has stopped the keeper's VMs by now, whether or not we heard of each.
    pub(crate) fn keeper_left(&mut self, alloc: &mut Allocation, host: HostId) {
        let Some(position) = self.cluster.host_mut(host).keepers.remove(&alloc.id) else { return };
        let Some(Some(share)) = alloc.shares.get_mut(position as usize) else { return };
        share.kept = false;
        let share = *share;
        self.cluster.book_cores(host, -i64::from(share.cores));
        self.placeholders.preferences_stale = true;
        if alloc.is_at(ReleaseStage::Dismissing) {
            alloc.awaited -= 1;
        }
        for rank in share.ranks() {
            self.lose_node(alloc, rank);
        }
        self.end(alloc, Ending::PlaceholderLost);
    }

    /// Turns the allocated cores into nodes, and starts to prepare each.
    pub(super) fn bind(&mut self, alloc: &mut Allocation) {
        self.enter(alloc, AllocationState::Preparing);
        alloc.marks.bound = Some(self.now);
        let granted = alloc.shares.iter().flatten().map(|share| share.cores);
        let demand = alloc.demand.clone();
        let used = match (demand.checkpoint(), demand.open_shape) {
            (Some(checkpoint), _) => {
                let needed =
                    Vec::from_iter((0..checkpoint.hosts.len()).map(|it| checkpoint.cores_at(it)));
                if needed.len() != alloc.shares.len()
                    || granted.zip(&needed).any(|(has, needs)| has < *needs)
                {
                    let reason = "the scheduler gave it hosts on which its saved VMs do not fit";
                    return self.end(alloc, Ending::Fault(reason.into()));
                }
                needed
            }
            (_, Some(_)) => granted.map(|cores| cores.max(1)).collect(),
            (_, None) => cores_used(demand.shape, granted),
        };
        let is_private =
            alloc.shares.len() > 1 && alloc.saves.is_none() && self.has_unbridged_vm(alloc);
        for (position, cores) in used.into_iter().enumerate() {
            if let Err((host, cause)) = self.add_nodes(alloc, position, cores, is_private) {
                let reason = format!("{} {cause}", self.cluster.host(host).name);
                return self.end(alloc, Ending::Fault(reason));
            }
        }
        let named = || demand.needs.image.as_ref().and_then(FixedImage::named_by);
        alloc.image = demand.checkpoint().and_then(|it| it.image.clone()).or_else(named);
        let is_registered = |node: &Node| {
            let image =
                node.image.as_ref().and_then(|name| self.cluster.host(node.host).image(name));
            image.is_some_and(|image| image.mode == RunMode::Registered)
        };
        // An adopted job's commands come from its own steps, which only the hosts can run.
        // A registered guest has the scheduler's key, and cannot leave the allocation.
        let may_register = self.config.registers_guests
            && alloc.adopted.is_none()
            && alloc.saves.is_none()
            && !alloc.demand.needs.is_untrusted();
        if may_register && alloc.nodes.iter().all(is_registered) {
            alloc.mode = RunMode::Registered;
        }
        match alloc.nodes.iter().find_map(|node| node.image.clone()) {
            Some(_) if alloc.demand.purpose == Purpose::Prepare => {}
            Some(image) => {
                self.usage.image_mut(&image).requests.add(self.now, self.config.demand_half_life);
                self.changed(RecordKey::Image(image));
            }
            None => alloc.marks.obtained = Some(self.now),
        }
        alloc.awaited = alloc.nodes.len();
        for rank in alloc.ranks() {
            if alloc.ending().is_some() {
                return;
            } else if alloc.nodes[rank as usize].image.is_some() {
                self.provide(alloc, rank);
            } else {
                self.touch_apps(Shelf::Host(alloc.place(rank).host), &alloc.demand.needs.stack);
                self.deploy_next(alloc, rank);
            }
        }
    }

    fn has_unbridged_vm(&self, alloc: &Allocation) -> bool {
        let mut hosts =
            alloc.kept_shares().filter_map(|it| self.cluster.host(it.host).facts.as_ref());
        hosts.any(|facts| {
            facts.lacks_bridge && matches!(facts.place(&alloc.demand.needs), Some((_, Some(_))))
        })
    }

    /// A private network joins only VMs that have routers.
    fn add_nodes(
        &mut self,
        alloc: &mut Allocation,
        position: usize,
        mut cores: u32,
        is_private: bool,
    ) -> Result<(), (HostId, &'static str)> {
        let Some(share) = &mut alloc.shares[position] else { return Ok(()) };
        let host = share.host;
        let facts = self.cluster.host(host).facts.as_ref();
        let needs = &alloc.demand.needs;
        let (mut placement, mut image) =
            facts.and_then(|facts| facts.place(needs)).ok_or((host, "can no longer run it"))?;
        if is_private {
            let routed =
                facts.filter(|facts| facts.lacks_bridge).and_then(|it| it.image_for(needs));
            let cause = "cannot join the private network of its VMs on hosts without a bridge";
            placement = image.map_or(Placement::PrivateNetwork, |_| placement);
            image = Some(routed.ok_or((host, cause))?);
        }
        let most_per_node = image.and(self.config.max_cores_per_vm).unwrap_or(u32::MAX).max(1);
        share.first_rank = alloc.nodes.len() as u32;
        while cores > 0 {
            alloc.nodes.push(Node {
                host,
                cores: cores.min(most_per_node),
                placement,
                vm: None,
                image: image.map(|image| image.name.clone()),
                obtained: None,
                is_clone: false,
                millis_saved: None,
                installed: Vec::new(),
                usage: None,
                step: Step::Idle,
                since: self.now,
                reboots: 0,
                unfit: Vec::new(),
            });
            cores = cores.saturating_sub(most_per_node);
            share.ranks += 1;
        }
        Ok(())
    }
}

/// A keeper runs as the job's owner, who could make it say anything.
fn expects(alloc: &Allocation, keeper: &Keeper, site_hosts: usize) -> bool {
    let shares = &alloc.shares;
    let plausible = match alloc.demand.shape {
        _ if alloc.demand.open_shape.is_some() => keeper.hosts as usize <= site_hosts,
        Shape::Nodes { nodes, .. } => keeper.hosts == nodes,
        Shape::Cores(cores) => keeper.hosts <= cores,
    };
    alloc.is_pending()
        && plausible
        && keeper.position < keeper.hosts
        && (shares.is_empty() || shares.len() == keeper.hosts as usize)
        && shares.get(keeper.position as usize).is_none_or(Option::is_none)
}

/// A scheduler may round up to whole cores or nodes; the job uses what it asked for.
fn cores_used(shape: Shape, granted: impl Iterator<Item = u32> + Clone) -> Vec<u32> {
    match shape {
        Shape::Nodes { cores_each, .. } => granted.map(|_| cores_each).collect(),
        Shape::Cores(total) => {
            let mut spare = total.saturating_sub(granted.clone().count() as u32);
            let take = |cores: u32| {
                let extra = spare.min(cores.saturating_sub(1));
                spare -= extra;
                1 + extra
            };
            granted.map(take).collect()
        }
    }
}
