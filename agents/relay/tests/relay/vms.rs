#![cfg(test)]
//! The test holds the hypervisor's end of each VM, to choose when it stops.

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use topcluster_model::{Exit, Tier, VmId};
use topcluster_protocol::host::{HostToMaster, MasterToHost, VmLoss, VmOrder, VmReport, VmSpec};
use topcluster_protocol::node::NodeOrder;
use topcluster_relay::{Machines, Offer, Standing, VmEvent, VmPort};

use crate::rig::{ATTEMPT, KeeperLink, NODE, Rig, left, me};

const VM: VmId = VmId(7);

fn hypervisor(standing: Option<Standing>) -> (Machines, mpsc::UnboundedReceiver<VmPort>) {
    let (started, ports) = mpsc::unbounded_channel();
    let machines = Machines {
        offer: watch::channel(Offer::default()).1,
        survivors: Vec::from_iter(standing.map(|standing| (VM, standing))),
        drive: Box::new(move |_, port| started.send(port).ok().unwrap()),
    };
    (machines, ports)
}

fn gone(cause: VmLoss) -> HostToMaster {
    HostToMaster::VmGone { vm: VM, cause }
}

async fn start_with_bound_vm() -> (Rig, VmPort) {
    let (machines, mut ports) = hypervisor(Some(Standing::Bound { node: NODE, owner: me() }));
    (Rig::start(tempfile::tempdir().unwrap(), Some(machines)), ports.recv().await.unwrap())
}

async fn kept_vm() -> (Rig, KeeperLink, VmPort) {
    let (mut rig, port) = start_with_bound_vm().await;
    let keeper = rig.introduce(ATTEMPT).await;
    assert_eq!(rig.hello().await.vms, [VmReport { vm: VM, tier: None }]);
    (rig, keeper, port)
}

#[tokio::test]
async fn a_keeper_has_left_only_when_its_vm_has_stopped() {
    let (mut rig, keeper, port) = kept_vm().await;
    drop(keeper);
    assert_eq!(port.destroy.await, Ok(VmLoss::KeeperLeft));
    rig.send(MasterToHost::Dismiss { attempt: ATTEMPT, user: me(), exit: Exit::Code(0) }).await;
    rig.expect_silence().await;
    port.events.gone(VmLoss::KeeperLeft);
    assert_eq!(rig.hear().await, gone(VmLoss::KeeperLeft));
    assert_eq!(rig.hear().await, left());
    rig.send(MasterToHost::Destroy { vm: VM }).await;
    assert_eq!(rig.hear().await, gone(VmLoss::KeeperLeft));
}

#[tokio::test]
async fn a_shelved_vm_outlives_its_keeper() {
    let (mut rig, keeper, port) = kept_vm().await;
    port.events.send(VmEvent::Shelved { left: Some(NODE), tier: Tier::Paused, disk_mib: 1 }).await;
    assert!(matches!(rig.hear().await, HostToMaster::VmShelved { vm: VM, .. }));
    drop(keeper);
    assert_eq!(rig.hear().await, left());
    port.events.send(VmEvent::Relinked).await;
    assert_eq!(rig.hello().await.vms, [VmReport { vm: VM, tier: Some(Tier::Paused) }]);
}

#[tokio::test]
async fn a_vm_whose_keeper_does_not_return_is_destroyed() {
    let (mut rig, port) = start_with_bound_vm().await;
    assert_eq!(port.destroy.await, Ok(VmLoss::KeeperLeft));
    assert_eq!(rig.hello().await.keepers, []);
}

#[tokio::test]
async fn no_vm_starts_on_another_users_cores() {
    let (machines, ports) = hypervisor(None);
    let mut rig = Rig::new(Some(machines)).await;
    let _stranger = rig.keeper().await;
    let order = VmOrder {
        node: NODE,
        vm: VM,
        name: VM.name("test"),
        create: Some(VmSpec { image: "debian-13".into(), cores: 1, memory_mib: 256 }),
        owner: "the owner".into(),
        boot_timeout: Duration::MAX,
        heartbeat_grace: Duration::MAX,
    };
    rig.send(MasterToHost::Obtain(order)).await;
    assert_eq!(rig.hear().await, gone(VmLoss::KeeperLeft));
    assert!(ports.is_empty());
}

#[tokio::test]
async fn a_vm_that_takes_no_orders_is_destroyed() {
    let (mut rig, _keeper, port) = kept_vm().await;
    for _ in 0..200 {
        let order = NodeOrder::Pass { barrier: 1, ports: Vec::new() };
        rig.send(MasterToHost::Order { node: NODE, vm: Some(VM), owner: me(), order }).await;
    }
    assert_eq!(port.destroy.await, Ok(VmLoss::Failed("it takes no orders".into())));
}
