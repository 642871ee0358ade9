//! A host agent as the protocol describes it: orders may be repeated, and VMs stop with their keeper.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use topcluster_engine::{AllocationId, HostId, HostOrder, VmKind};
use topcluster_model::{JobEnd, NodeId, Tier, VmId, VmLoss, VmSize};
use topcluster_protocol::host::{HostToMaster, MasterToHost};
use topcluster_protocol::survey::Measurements;

use crate::host::{FIRST_ADDRESS, Guest};
use crate::scheduler::State;
use crate::simulation::Event;
use crate::{Behaviour, Order, Simulation, Work};

impl<B: Behaviour> Simulation<B> {
    pub(crate) fn obey(&mut self, id: HostId, order: Order) {
        self.behaviour.before_order(&order, &self.hosts[id.0 as usize]);
        match order {
            Order::Host(HostOrder::Obtain { node, vm, create }, _) => {
                self.obtain(id, node, vm, create.map(|kind| *kind), Work::Boot)
            }
            Order::Load(HostOrder::Obtain { node, vm, create }, save) => {
                self.obtain(id, node, vm, create.map(|kind| *kind), Work::Load(save))
            }
            Order::Host(HostOrder::Plan { vm, plan }, _) => self.follow_plan(id, vm, plan),
            Order::Host(HostOrder::Shelve { vm, tier }, _) => self.shelve(id, vm, tier),
            Order::Host(HostOrder::Destroy(vm), _) => {
                self.host_mut(id).saves.remove(&vm);
                self.destroy(id, vm, VmLoss::Ordered);
            }
            Order::Host(HostOrder::Dismiss { allocation, user, exit }, _) => {
                let Some(mark) = self.host_mut(id).keepers.get(&allocation).map(|it| it.mark)
                else {
                    let user = user.to_string();
                    return self.report(id, HostToMaster::KeeperLeft { attempt: allocation, user });
                };
                self.running(mark, allocation)
                    .into_iter()
                    .for_each(|it| it.exit_code = Some(exit.code()));
                let at = self.now() + self.behaviour.duration(&Work::Release);
                self.agenda.add(at, Event::KeeperExits(id, allocation));
            }
            Order::Host(HostOrder::Install { place, order }, Some(payload)) => {
                self.install(place, order, &payload);
            }
            Order::Host(HostOrder::Launch(place), Some(payload)) => self.launch(place, payload),
            Order::Host(HostOrder::Finish(place), _) => self.finish(place),
            Order::Host(HostOrder::Evict(key), _) => _ = self.host_mut(id).own_images.remove(&key),
            Order::Host(..) | Order::Load(..) => {}
            Order::Next(place, call, payload) => self.launch_next(place, call, payload),
            Order::Message(message) => match *message {
                MasterToHost::Order { node, vm, order, .. } => self.tell_node(id, node, vm, order),
                MasterToHost::Image(order) => self.provide_image(id, *order),
                MasterToHost::Images(plan) => self.follow_image_plan(id, *plan),
                MasterToHost::Prune(pruning) => self.prune(id, pruning),
                MasterToHost::Measure(order) => self.measure(id, &order.probes),
                _ => {}
            },
        }
    }

    fn measure(&mut self, id: HostId, probes: &[SocketAddr]) {
        let round_trips = probes.iter().filter_map(|probe| {
            let IpAddr::V4(address) = probe.ip() else { return None };
            let peer = HostId(address.to_bits() - FIRST_ADDRESS);
            Some((probe.ip(), self.behaviour.round_trip(id, peer)))
        });
        let measurements = Measurements { round_trips: round_trips.collect(), benchmark: None };
        self.report(id, HostToMaster::Measured(measurements));
    }

    /// A placeholder's script exits with its last keeper.
    pub fn end_keeper(&mut self, id: HostId, allocation: AllocationId) {
        let host = self.host_mut(id);
        let Some(keeper) = host.keepers.remove(&allocation) else { return };
        let mut vms = Vec::new();
        host.nodes.retain(|id, node| {
            vms.extend(node.vm.filter(|_| id.attempt == allocation));
            id.attempt != allocation
        });
        for vm in vms {
            self.destroy(id, vm, VmLoss::KeeperLeft);
        }
        let user = String::from(&*keeper.user);
        self.report(id, HostToMaster::KeeperLeft { attempt: allocation, user });
        let state = self.running(keeper.mark, allocation).map(|placeholder| &mut placeholder.state);
        if let Some(State::Running { keepers, .. }) = state {
            *keepers -= 1;
            if *keepers == 0 {
                self.end_placeholder(keeper.mark, JobEnd::Exited);
            }
        }
    }

    pub fn crash_vm(&mut self, id: HostId, vm: VmId) {
        self.destroy(id, vm, VmLoss::Failed("it crashed".into()));
    }

    pub(crate) fn destroy(&mut self, id: HostId, vm: VmId, cause: VmLoss) {
        let host = self.host_mut(id);
        if let Some(node) = host.guests.remove(&vm).and_then(|guest| guest.node) {
            host.nodes.remove(&node);
            host.keepers.get_mut(&node.attempt).into_iter().for_each(|it| it.lost_vms.push(vm));
        }
        self.report(id, HostToMaster::VmGone { vm, cause });
    }

    fn obtain(&mut self, id: HostId, node: NodeId, vm: VmId, create: Option<VmKind>, anew: Work) {
        let wanted = self.control.engine().vm(vm).map(|vm| vm.kind.size());
        let host = self.host_mut(id);
        let Some(keeper) = host.keepers.get(&node.attempt) else {
            return self.destroy(id, vm, VmLoss::KeeperLeft);
        };
        let work = match (host.guests.get_mut(&vm), create) {
            (Some(guest), _) => match guest.tier {
                Some(tier) => {
                    let size = guest.kind.size();
                    let VmSize { cores, memory_mib } = wanted.unwrap_or(size);
                    if cores > host.most_pooled_cores.max(size.cores) {
                        return self.report(id, HostToMaster::VmUnfit { node, vm, tier, size });
                    }
                    (guest.kind.cores, guest.kind.memory_mib) = (cores, memory_mib);
                    (guest.node, guest.tier, guest.is_clone) = (Some(node), None, false);
                    Work::Resume(tier)
                }
                None => match host.nodes.get(&node).and_then(|node| node.work.as_ref()) {
                    Some(Work::Boot | Work::Clone | Work::Resume(_) | Work::Load(_)) => return,
                    _ => return self.report_ready(id, node, vm),
                },
            },
            (None, Some(kind)) if !keeper.lost_vms.contains(&vm) => {
                let is_clone = matches!(anew, Work::Boot)
                    && host.clean_states.contains(&(kind.image.clone(), kind.revision.clone()));
                let apps = BTreeMap::new();
                host.guests
                    .insert(vm, Guest { kind, node: Some(node), tier: None, is_clone, apps });
                if is_clone { Work::Clone } else { anew }
            }
            (None, _) => return self.crash_vm(id, vm),
        };
        host.nodes.entry(node).or_default().vm = Some(vm);
        self.begin(id, node, work);
    }

    pub(crate) fn report_ready(&mut self, id: HostId, node: NodeId, vm: VmId) {
        let address = Ipv4Addr::new(10, 128, (vm.0 >> 8) as u8, vm.0 as u8);
        let host = self.host_mut(id);
        let guest = host.guests.get(&vm);
        host.clean_states.extend(guest.map(|it| (it.kind.image.clone(), it.kind.revision.clone())));
        let is_clone = guest.is_some_and(|guest| guest.is_clone);
        self.report(id, HostToMaster::VmReady { node, vm, address, router: None, is_clone });
    }

    fn shelve(&mut self, id: HostId, vm: VmId, tier: Tier) {
        let host = self.host_mut(id);
        let is_under_way = |node| matches!(host.nodes[&node].work, Some(Work::Shelve(_)));
        match host.guests.get(&vm).map(|guest| guest.node) {
            None => self.crash_vm(id, vm),
            Some(None) => self.put_in_pool(id, vm, tier),
            Some(Some(node)) if is_under_way(node) => {}
            Some(Some(node)) => self.begin(id, node, Work::Shelve(tier)),
        }
    }

    pub(crate) fn put_in_pool(&mut self, id: HostId, vm: VmId, tier: Tier) {
        let host = self.host_mut(id);
        let Some(guest) = host.guests.get_mut(&vm) else { return };
        let tier = *guest.tier.insert(guest.tier.map_or(tier, |old| old.max(tier)));
        guest.node.take().map(|node| host.nodes.remove(&node));
        let disk_mib = host.disk_mib(&host.guests[&vm]);
        self.report(id, HostToMaster::VmShelved { vm, tier, disk_mib });
    }
}
