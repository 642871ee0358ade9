//! Keepers coming and going, and the late choice between bare metal and a VM.

use topcluster_model::{RunMode, Shape};

use crate::cache::Shelf;
use crate::job::{Share, Step};
use crate::{Action, Ending, Engine, HostId, Job, Keeper, Node, Phase, Purpose, RecordKey};

impl Engine {
    pub(crate) fn keeper_arrived(&mut self, host: HostId, keeper: Keeper) {
        let attempt = keeper.attempt;
        let job = self.job_at(attempt);
        if job.is_some() && self.site.host(host).keepers.contains_key(&attempt.job) {
            return;
        }
        if job.is_some_and(|job| expects(job, keeper, self.site.host_count())) {
            self.with_job(attempt.job, |engine, job| engine.add_share(job, host, keeper));
        } else {
            self.act(Action::Dismiss { host, attempt, exit: Ending::Cancelled.exit() });
        }
    }

    fn add_share(&mut self, job: &mut Job, host: HostId, keeper: Keeper) {
        if job.attempt.shares.is_empty() {
            self.stop_pending(job);
            job.attempt.shares.resize(keeper.hosts as usize, None);
            job.attempt.open = keeper.hosts as usize;
        }
        let listing = self.site.host(host).listing.as_ref();
        let most = listing.map_or(job.demand.shape.least_per_host(), |listing| listing.cores);
        let share =
            Share { host, cores: keeper.cores.min(most), kept: true, first_rank: 0, ranks: 0 };
        job.attempt.shares[keeper.position as usize] = Some(share);
        job.attempt.open -= 1;
        self.book(job, keeper.position, &share);
        self.set_deadline(job);
    }

    pub(super) fn book(&mut self, job: &Job, position: u32, share: &Share) {
        self.site.host_mut(share.host).keepers.insert(job.id, position);
        self.site.hold_cores(share.host, share.cores.into());
        self.holds.preferences_stale = true;
    }

    /// The host has stopped the keeper's VMs by now, whether or not we heard of each.
    pub(crate) fn keeper_left(&mut self, job: &mut Job, host: HostId) {
        let Some(position) = self.site.host_mut(host).keepers.remove(&job.id) else { return };
        let Some(Some(share)) = job.attempt.shares.get_mut(position as usize) else { return };
        share.kept = false;
        let share = *share;
        self.site.hold_cores(host, -i64::from(share.cores));
        self.holds.preferences_stale = true;
        if job.attempt.phase == Phase::Dismissing {
            job.attempt.open -= 1;
        }
        for rank in share.ranks() {
            self.lose_node(job, rank);
        }
        self.end(job, Ending::HoldLost);
    }

    /// Turns the held cores into nodes, and starts to prepare each.
    pub(super) fn bind(&mut self, job: &mut Job) {
        self.enter(job, Phase::Preparing);
        job.attempt.marks.bound = Some(self.now);
        let held = job.attempt.shares.iter().flatten().map(|share| share.cores);
        let used = match job.demand.open_shape {
            Some(_) => held.map(|cores| cores.max(1)).collect(),
            None => cores_used(job.demand.shape, held),
        };
        for (position, cores) in used.into_iter().enumerate() {
            if let Err(host) = self.add_nodes(job, position, cores) {
                let reason = format!("{} can no longer run it", self.site.host(host).name);
                return self.end(job, Ending::Fault(reason));
            }
        }
        let is_registered = |node: &Node| {
            let image = node.image.as_ref().and_then(|name| self.site.host(node.host).image(name));
            image.is_some_and(|image| image.mode == RunMode::Registered)
        };
        if self.config.registers_guests && job.attempt.nodes.iter().all(is_registered) {
            job.attempt.mode = RunMode::Registered;
        }
        match job.attempt.nodes.iter().find_map(|node| node.image.clone()) {
            Some(_) if job.demand.purpose == Purpose::Prepare => {}
            Some(image) => {
                self.usage.image_mut(&image).requests.add(self.now, self.config.demand_half_life);
                self.changed(RecordKey::Image(image));
            }
            None => job.attempt.marks.obtained = Some(self.now),
        }
        job.attempt.open = job.attempt.nodes.len();
        for rank in job.attempt.ranks() {
            if job.attempt.nodes[rank as usize].image.is_some() {
                self.obtain(job, rank, true);
            } else {
                self.touch_apps(Shelf::Host(job.attempt.place(rank).host), &job.demand.needs.stack);
                self.deploy_next(job, rank);
            }
        }
    }

    fn add_nodes(&mut self, job: &mut Job, position: usize, mut cores: u32) -> Result<(), HostId> {
        let Some(share) = &mut job.attempt.shares[position] else { return Ok(()) };
        let host = share.host;
        let facts = self.site.host(host).facts.as_ref();
        let (placement, image) =
            facts.and_then(|facts| facts.place(&job.demand.needs)).ok_or(host)?;
        let most_per_node = image.and(self.config.max_cores_per_vm).unwrap_or(u32::MAX).max(1);
        share.first_rank = job.attempt.nodes.len() as u32;
        while cores > 0 {
            job.attempt.nodes.push(Node {
                host,
                cores: cores.min(most_per_node),
                placement,
                vm: None,
                image: image.map(|image| image.name.clone()),
                obtained: None,
                installed: Vec::new(),
                usage: None,
                step: Step::Idle,
                since: self.now,
                reboots: 0,
            });
            cores = cores.saturating_sub(most_per_node);
            share.ranks += 1;
        }
        Ok(())
    }
}

/// A keeper runs as the job's owner, who could make it say anything.
fn expects(job: &Job, keeper: Keeper, site_hosts: usize) -> bool {
    let shares = &job.attempt.shares;
    let plausible = match job.demand.shape {
        _ if job.demand.open_shape.is_some() => keeper.hosts as usize <= site_hosts,
        Shape::Nodes { nodes, .. } => keeper.hosts == nodes,
        Shape::Cores(cores) => keeper.hosts <= cores,
    };
    job.attempt.phase == Phase::Holding
        && plausible
        && keeper.position < keeper.hosts
        && (shares.is_empty() || shares.len() == keeper.hosts as usize)
        && shares.get(keeper.position as usize).is_none_or(Option::is_none)
}

/// A scheduler may round up to whole cores or nodes; the job uses what it asked for.
fn cores_used(shape: Shape, held: impl Iterator<Item = u32> + Clone) -> Vec<u32> {
    match shape {
        Shape::Nodes { cores_each, .. } => held.map(|_| cores_each).collect(),
        Shape::Cores(total) => {
            let mut spare = total.saturating_sub(held.clone().count() as u32);
            let take = |cores: u32| {
                let extra = spare.min(cores.saturating_sub(1));
                spare -= extra;
                1 + extra
            };
            held.map(take).collect()
        }
    }
}
