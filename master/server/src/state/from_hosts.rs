//! What hosts say, as the engine's events. A host speaks only for its own nodes and VMs, and a
//! node's words are its job owner's, who may say anything.

use tokio::sync::mpsc;
use topcluster_engine::{
    self as engine, Ending, Event, HostArrival, HostFacts, HostId, Image, Job, Phase, Place,
};
use topcluster_model::{NodeId, VmId};
use topcluster_protocol::host::{HostReport, HostToMaster, MasterToHost, SeenKeeper, VmLoss};
use topcluster_protocol::node::{NodeOrder, NodeReport};
use tracing::{info, warn};

use super::State;
use super::barriers::Barriers;
use crate::scheduling::Task;

/// Of a reason that a node gives, the end is kept: that is where a log says what went wrong.
const MAX_REASON_BYTES: usize = 8 << 10;

/// The way to one connection of a host.
#[derive(Clone)]
pub(crate) struct HostLink(pub(crate) mpsc::UnboundedSender<MasterToHost>);

impl HostLink {
    /// What a broken link loses is repeated when the host says hello again.
    pub(crate) fn send(&self, message: MasterToHost) {
        let _ = self.0.send(message);
    }
}

impl State {
    /// A host's newest connection replaces any other.
    pub(crate) fn link_opened(&mut self, name: &str, link: HostLink) -> HostId {
        let host = self.engine.host_id(name);
        if let Some(old) = self.links.insert(host, link) {
            let reason = format!("another agent has connected as `{name}`");
            old.send(MasterToHost::Refused { reason });
            self.handle(Event::HostDisconnected(host));
        }
        info!(host = name, "connected");
        host
    }

    pub(crate) fn link_closed(&mut self, host: HostId, link: &HostLink) {
        if self.is_current(host, link) {
            self.links.remove(&host);
            self.handle(Event::HostDisconnected(host));
        }
    }

    fn is_current(&self, host: HostId, link: &HostLink) -> bool {
        self.links.get(&host).is_some_and(|current| current.0.same_channel(&link.0))
    }

    pub(crate) fn host_said(&mut self, host: HostId, link: &HostLink, message: HostToMaster) {
        if !self.is_current(host, link) {
            return;
        }
        let is_here = |vm: VmId| self.engine.vm(vm).is_some_and(|vm| vm.host == host);
        match message {
            HostToMaster::Hello(report) => self.hello(host, *report),
            HostToMaster::KeeperArrived(seen) => {
                if let Some(keeper) = self.vet_keeper(host, seen) {
                    self.handle(Event::KeeperArrived { host, keeper });
                }
            }
            HostToMaster::KeeperLeft { attempt, user }
                if self.owner_of(attempt).as_ref() == Some(&user) =>
            {
                self.handle(Event::KeeperLeft { host, attempt });
            }
            HostToMaster::VmReady { vm, address, .. } if is_here(vm) => {
                self.handle(Event::VmReady { vm, address: Some(address.into()) });
            }
            HostToMaster::VmUsed { vm, usage } if is_here(vm) => {
                self.handle(Event::VmUsed { vm, usage })
            }
            HostToMaster::VmShelved { vm, disk_mib, .. } if is_here(vm) => {
                self.enrolled.remove(&vm);
                self.handle(Event::VmShelved { vm, disk_mib });
            }
            HostToMaster::VmGone { vm, cause } if is_here(vm) => self.vm_gone(vm, &cause),
            HostToMaster::Measured(measurements) => self.measured(host, measurements),
            HostToMaster::Report { node, report } => self.node_said(host, node, report),
            _ => {}
        }
    }

    fn hello(&mut self, host: HostId, report: HostReport) {
        let image = |image: topcluster_protocol::host::ImageReport| Image {
            name: image.name.into(),
            os: image.os.into(),
            revision: image.revision.into(),
            mode: image.mode,
            shared: image.shared,
            groups: image.groups.into_iter().map(Into::into).collect(),
        };
        let facts = HostFacts {
            address: Some(report.address),
            os: report.os.into(),
            architecture: report.architecture.into(),
            microarchitecture: report.microarchitecture.into(),
            preinstalled: report.preinstalled.into_iter().map(Into::into).collect(),
            installs: report.installed.is_some(),
            accelerator: report.accelerator.map(Into::into),
            images: report.images.into_iter().map(image).collect(),
        };
        let installed = report.installed.into_iter().flatten();
        let arrival = HostArrival {
            host,
            facts,
            installed: installed.map(|app| (app.digest.into(), app.size_mib)).collect(),
            vms: report.vms.into_iter().map(|vm| (vm.vm, vm.tier)).collect(),
            keepers: report
                .keepers
                .into_iter()
                .filter_map(|seen| self.vet_keeper(host, seen))
                .collect(),
        };
        self.handle(Event::HostConnected(Box::new(arrival)));
    }

    /// Sends away a keeper that is not the current attempt's own.
    fn vet_keeper(&mut self, host: HostId, seen: SeenKeeper) -> Option<engine::Keeper> {
        let SeenKeeper { keeper, user } = seen;
        let attempt = keeper.attempt;
        if let Some(job) = self.engine.job_at(attempt)
            && *job.demand.owner == user
            && self.secret.is_keeper_token(job.attempt.marked(), &keeper.token)
        {
            let (position, hosts, cores) = (keeper.position, keeper.hosts, keeper.cores);
            return Some(engine::Keeper { attempt, position, hosts, cores });
        }
        info!(job = %attempt, user, "dismissing a keeper that belongs to no current attempt");
        self.send(host, MasterToHost::Dismiss { attempt, user, exit: Ending::Cancelled.exit() });
        None
    }

    fn vm_gone(&mut self, vm: VmId, cause: &VmLoss) {
        // A guest that was still joining may have registered after its node was deleted.
        if self.enrolled.remove(&vm) {
            self.ask_scheduler(Task::Unregister(None, vec![self.vm_name(vm)]));
        }
        let cause = match cause {
            VmLoss::KeeperLeft => engine::VmLoss::KeeperLeft,
            VmLoss::OutOfMemory => engine::VmLoss::OutOfMemory,
            VmLoss::Ordered => engine::VmLoss::Other(cause.to_string()),
            _ => {
                warn!(vm = self.vm_name(vm), "lost: {cause}");
                engine::VmLoss::Other(printable_end(&cause.to_string()))
            }
        };
        self.handle(Event::VmGone { vm, cause });
    }

    /// The job, if this is a node of its current attempt on this host.
    pub(crate) fn job_with_node(&self, host: HostId, node: NodeId) -> Option<(&Job, Place)> {
        let job = self.engine.job_at(node.attempt)?;
        let found = job.attempt.nodes.get(node.rank as usize).filter(|found| found.host == host)?;
        Some((job, Place { node, host, vm: found.vm }))
    }

    fn node_said(&mut self, host: HostId, node: NodeId, report: NodeReport) {
        let Some((job, place)) = self.job_with_node(host, node) else { return };
        let attempt = node.attempt;
        let runs_inner_job = job.attempt.phase == Phase::Running && job.attempt.inner_id.is_some();
        let failed = |reason: &str, site_fault| Event::NodeFailed {
            node,
            reason: printable_end(reason),
            site_fault,
        };
        let event = match report {
            NodeReport::Installed { app, build_kept } => {
                let build_kept = build_kept && self.has_build(node);
                Event::Installed {
                    node,
                    digest: app.digest.into(),
                    size_mib: app.size_mib,
                    build_kept,
                }
            }
            NodeReport::InstallFailed { digest, reason } => {
                failed(&self.install_failure(node, &digest, &reason), false)
            }
            NodeReport::Failed { reason, site_fault: true } if runs_inner_job => {
                let owner = job.demand.owner.to_string();
                return self.ask_scheduler(Task::Examine(owner, node, printable_end(&reason)));
            }
            NodeReport::Failed { reason, site_fault } => failed(&reason, site_fault),
            NodeReport::Console(text) if place.vm.is_some() => {
                return self.keep_console(place, text);
            }
            NodeReport::Joined => Event::Joined { node },
            NodeReport::Reached { barrier, port } => return self.reached(node, barrier, port),
            NodeReport::Started if node.rank == 0 => {
                self.reached(node, Barriers::ALL, 0);
                Event::Started { attempt }
            }
            NodeReport::Exited(exit) if node.rank == 0 => Event::Exited { attempt, exit },
            NodeReport::Finished => Event::Finished { node },
            _ => return,
        };
        self.handle(event);
    }

    fn has_build(&self, node: NodeId) -> bool {
        let order = self.engine.job_at(node.attempt).and_then(|job| job.installing(node.rank));
        order.is_some_and(|order| {
            crate::applications::build_path(&self.config, &order.build).exists()
        })
    }

    fn reached(&mut self, node: NodeId, barrier: u32, port: u16) {
        let Some(job) = self.engine.job_at(node.attempt) else { return };
        let nodes = &job.attempt.nodes;
        let pass = self.barriers.reach(node, nodes.len(), barrier, port);
        let Some(pass) = pass.filter(|pass| pass.barrier != Barriers::ALL) else { return };
        let place = |rank| {
            let found = &nodes[rank as usize];
            Place { node: node.attempt.node(rank), host: found.host, vm: found.vm }
        };
        for place in pass.ranks.map(place).collect::<Vec<_>>() {
            self.order(place, NodeOrder::Pass { barrier: pass.barrier, ports: pass.ports.clone() });
        }
    }
}

/// Admins read these on their terminals, where a guest must not be able to write control codes.
fn printable_end(text: &str) -> String {
    let start =
        (text.len().saturating_sub(MAX_REASON_BYTES)..).find(|at| text.is_char_boundary(*at));
    text[start.unwrap_or(0)..].replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}
