//! What hosts say, as the engine's events. A host speaks only for its own nodes and VMs, and a
//! node's reports are not trusted, since its job's owner controls them.

use topcluster_engine::{
    Allocation, Ending, Event, HostArrival, HostFacts, HostId, HostOrder, Place, SchedulerCall,
};
use topcluster_model::{Keeper, NodeId, SaveReport, VmId, VmLoss};
use topcluster_protocol::host::{HostReport, HostToMaster, MasterToHost, SeenKeeper};
use topcluster_protocol::node::{NodeOrder, NodeReport};
use tracing::info;

use super::Barriers;
use super::reasons::printable_end;
use crate::{Control, Effect, LinkId};

impl Control {
    pub(crate) fn host_said(&mut self, link: LinkId, message: HostToMaster) {
        if let HostToMaster::Hello(report) = message {
            return self.hello(link, *report);
        }
        let Some(host) = self.links.host(link) else { return };
        let is_here = |vm: VmId| self.engine.vm(vm).is_some_and(|vm| vm.host == host);
        let event = match message {
            HostToMaster::KeeperArrived(seen) => match self.check_keeper(link, seen) {
                Some(keeper) => Event::KeeperArrived { host, keeper },
                None => return,
            },
            HostToMaster::KeeperLeft { attempt: allocation, user }
                if self
                    .engine
                    .allocation(allocation)
                    .is_some_and(|it| *it.demand.owner == user) =>
            {
                Event::KeeperLeft { host, allocation }
            }
            HostToMaster::VmReady { vm, address, router, is_clone, .. } if is_here(vm) => {
                Event::VmReady { vm, address: address.into(), router, is_clone }
            }
            HostToMaster::VmUnfit { node, vm, tier, size } if is_here(vm) => {
                Event::VmUnfit { node, vm, tier, size }
            }
            HostToMaster::VmUsed { vm, usage } if is_here(vm) => Event::VmUsed { vm, usage },
            HostToMaster::VmShelved { vm, disk_mib, .. } if is_here(vm) => {
                self.enrolled.remove(&vm);
                Event::VmShelved { vm, disk_mib }
            }
            HostToMaster::VmGone { vm, mut cause } if is_here(vm) => {
                // A guest that was still joining may have registered after its node was deleted.
                if self.enrolled.remove(&vm) {
                    self.emit(Effect::Scheduler(SchedulerCall::Unregister {
                        allocation: None,
                        vms: vec![vm],
                    }));
                }
                if let VmLoss::Failed(reason) = &mut cause {
                    *reason = printable_end(reason);
                }
                Event::VmGone { vm, cause }
            }
            HostToMaster::Image { node, report } => {
                return self.image_said(host, self.node_at(link, node).is_some(), node, report);
            }
            HostToMaster::Saved(report) => return self.saved(link, *report),
            HostToMaster::Stock(stock) => return self.host_has(host, *stock),
            HostToMaster::Pruned(pruning) => return self.pruned(&pruning),
            HostToMaster::Measured(measurements) => return self.measured(host, measurements),
            HostToMaster::Report { node, report } => return self.node_said(link, node, report),
            _ => return,
        };
        self.engine.handle(event);
    }

    /// A host's newest connection replaces any other.
    fn hello(&mut self, link: LinkId, mut report: HostReport) {
        let host = self.engine.host_id(&report.name);
        if let Some(other) = self.links.of(host).filter(|other| *other != link) {
            let reason = format!("another agent has connected as `{}`", report.name);
            self.emit(Effect::Message(link.min(other), Box::new(MasterToHost::Refused { reason })));
            if link < other {
                return;
            }
            self.link_closed(other);
        }
        if self.links.host(link).is_some_and(|known| known != host) {
            self.link_closed(link);
        }
        self.links.open(link, host);
        self.check_offer(host, &mut report);
        // These come first, since the rest of the report may say that their VMs have gone.
        report.saves.into_iter().for_each(|save| self.saved(link, save));
        let facts = HostFacts {
            address: Some(report.address),
            os: report.os.into(),
            architecture: report.architecture.into(),
            microarchitecture: report.microarchitecture.into(),
            preinstalled: report.preinstalled.into_iter().map(Into::into).collect(),
            installs: report.installed.is_some(),
            accelerator: report.accelerator.map(|it| it.to_string().into()),
            images: report.images,
            kept_images: report.kept_images,
            hardware: report.hardware,
            lacks_bridge: report.lacks_bridge,
            image_port: report.own_images.port,
        };
        let installed = report.installed.into_iter().flatten();
        let arrival = HostArrival {
            host,
            facts,
            installed: installed.map(|app| (app.digest.into(), app.size_mib)).collect(),
            own_images: report.own_images.images,
            vms: report.vms.into_iter().map(|vm| (vm.vm, vm.tier)).collect(),
            keepers: report
                .keepers
                .into_iter()
                .filter_map(|seen| self.check_keeper(link, seen))
                .collect(),
        };
        self.engine.handle(Event::HostConnected(Box::new(arrival)));
        self.applications.platforms = None;
        self.begin_probing(host);
    }

    fn saved(&mut self, link: LinkId, mut report: SaveReport) {
        let Some((alloc, place)) = self.node_at(link, report.node) else { return };
        let has_failed = report.outcome.is_err()
            && alloc.saves.as_ref().is_some_and(|it| it.round == report.round);
        let next_round = report.round.saturating_add(1);
        report.outcome = report.outcome.map_err(|reason| printable_end(&reason));
        self.engine.handle(Event::Saved(Box::new(report)));
        if has_failed {
            self.prune_for(place.node.attempt.job, Some(place.host), next_round);
        }
    }

    pub(crate) fn link_closed(&mut self, link: LinkId) {
        if let Some(host) = self.links.close(link) {
            self.engine.handle(Event::HostDisconnected(host));
            self.stop_probing(host);
            self.forget_stock(host);
        }
    }

    /// Dismisses a keeper that no placeholder of ours has started.
    fn check_keeper(
        &mut self,
        link: LinkId,
        SeenKeeper { keeper, user }: SeenKeeper,
    ) -> Option<Keeper> {
        let (allocation, secret) = (keeper.attempt, self.config.secret.as_ref());
        if let Some(alloc) = self.engine.allocation(allocation)
            && *alloc.demand.owner == user
            && secret
                .is_none_or(|secret| secret.is_keeper_token(alloc.submitted_as(), &keeper.token))
        {
            return Some(keeper);
        }
        info!(job = %allocation, user, "dismissing a keeper that belongs to no current attempt");
        let order =
            HostOrder::Dismiss { allocation, user: user.into(), exit: Ending::Cancelled.exit() };
        self.emit(Effect::Order(link, order));
        None
    }

    /// Finds a node only if it is on the host at the other end of this link.
    pub(super) fn node_at(&self, link: LinkId, node: NodeId) -> Option<(&Allocation, Place)> {
        let (alloc, host): (_, HostId) =
            (self.engine.allocation(node.attempt)?, self.links.host(link)?);
        alloc.nodes.get(node.rank as usize).filter(|found| found.host == host)?;
        Some((alloc, alloc.place(node.rank)))
    }

    fn node_said(&mut self, link: LinkId, node: NodeId, report: NodeReport) {
        let Some((_, place)) = self.node_at(link, node) else { return };
        let allocation = node.attempt;
        let event = match report {
            NodeReport::Installed { app, build_kept } => Event::Installed {
                node,
                digest: app.digest.into(),
                size_mib: app.size_mib,
                build_kept,
            },
            NodeReport::InstallFailed { reason, .. }
            | NodeReport::Failed { reason, site_fault: false } => {
                Event::Fail { allocation, reason: printable_end(&reason) }
            }
            NodeReport::Failed { reason, .. } => {
                Event::NodeFaulted { node, reason: printable_end(&reason) }
            }
            NodeReport::Joined => Event::Joined(node),
            NodeReport::Reached { barrier, port } => return self.reached(node, barrier, port),
            NodeReport::Started if node.rank == 0 => {
                self.reached(node, Barriers::ALL, 0);
                Event::Started(allocation)
            }
            NodeReport::Exited(exit) if node.rank == 0 || allocation.job.is_adopted() => {
                Event::Exited { allocation, exit }
            }
            NodeReport::Finished => Event::Finished(node),
            NodeReport::Call { call, request } => {
                return self.answer_call(link, place, call, request);
            }
            _ => return,
        };
        self.engine.handle(event);
    }

    fn reached(&mut self, node: NodeId, barrier: u32, port: u16) {
        let alloc = self.engine.allocation(node.attempt);
        // A node that is alone has nobody to let pass when it starts.
        let Some(alloc) = alloc.filter(|it| it.nodes.len() > 1 || barrier != Barriers::ALL) else {
            return;
        };
        let pass = self.barriers.reach(node, alloc.nodes.len(), barrier, port);
        let Some(pass) = pass.filter(|pass| pass.barrier != Barriers::ALL) else { return };
        for place in Vec::from_iter(pass.ranks.map(|rank| alloc.place(rank))) {
            self.order(place, NodeOrder::Pass { barrier: pass.barrier, ports: pass.ports.clone() });
        }
    }
}
