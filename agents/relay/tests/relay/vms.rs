//! The test holds the hypervisor's end of each VM, to choose when it stops.

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use topcluster_model::{Exit, Tier, VmId, VmLoss};
use topcluster_protocol::host::{HostToMaster, MasterToHost, VmOrder, VmReport, VmSpec};
use topcluster_protocol::node::NodeOrder;
use topcluster_relay::{Machines, Offer, VmEvent, VmPort, VmState};

use crate::harness::{ATTEMPT, Harness, KeeperLink, NODE, left, me};

const VM: VmId = VmId(7);

fn hypervisor(state: Option<VmState>) -> (Machines, mpsc::UnboundedReceiver<VmPort>) {
    let (started, ports) = mpsc::unbounded_channel();
    let machines = Machines {
        offer: watch::channel(Offer::default()).1,
        image_plans: watch::Sender::default(),
        survivors: Vec::from_iter(state.map(|state| (VM, state))),
        drive: Box::new(move |_, port| started.send(port).ok().unwrap()),
        lacks_bridge: false,
        own_images: None,
        checkpoints: None,
    };
    (machines, ports)
}

fn gone(cause: VmLoss) -> HostToMaster {
    HostToMaster::VmGone { vm: VM, cause }
}

async fn start_with_bound_vm() -> (Harness, VmPort) {
    let (machines, mut ports) = hypervisor(Some(VmState::Bound { node: NODE, owner: me() }));
    (Harness::start(tempfile::tempdir().unwrap(), Some(machines)), ports.recv().await.unwrap())
}

async fn kept_vm() -> (Harness, KeeperLink, VmPort) {
    let (mut harness, port) = start_with_bound_vm().await;
    let keeper = harness.introduce(ATTEMPT).await;
    assert_eq!(harness.hello().await.vms, [VmReport { vm: VM, tier: None }]);
    (harness, keeper, port)
}

#[tokio::test]
async fn a_keeper_has_left_only_when_its_vm_has_stopped() {
    let (mut harness, keeper, port) = kept_vm().await;
    drop(keeper);
    assert_eq!(port.destroy.await, Ok(VmLoss::KeeperLeft));
    harness
        .send(MasterToHost::Dismiss {
            attempt: ATTEMPT,
            user: me(),
            exit: Exit::Code(0),
            failure: None,
        })
        .await;
    harness.expect_silence().await;
    port.events.gone(VmLoss::KeeperLeft);
    assert_eq!(harness.hear().await, gone(VmLoss::KeeperLeft));
    assert_eq!(harness.hear().await, left());
    harness.send(MasterToHost::Destroy { vm: VM }).await;
    assert_eq!(harness.hear().await, gone(VmLoss::KeeperLeft));
}

#[tokio::test]
async fn a_shelved_vm_outlives_its_keeper() {
    let (mut harness, keeper, port) = kept_vm().await;
    port.events
        .send(VmEvent::Shelved { last_node: Some(NODE), tier: Tier::Paused, disk_mib: 1 })
        .await;
    assert!(matches!(harness.hear().await, HostToMaster::VmShelved { vm: VM, .. }));
    drop(keeper);
    assert_eq!(harness.hear().await, left());
    port.events.send(VmEvent::Relinked).await;
    assert_eq!(harness.hello().await.vms, [VmReport { vm: VM, tier: Some(Tier::Paused) }]);
}

#[tokio::test]
async fn a_vm_whose_keeper_does_not_return_is_destroyed() {
    let (mut harness, port) = start_with_bound_vm().await;
    assert_eq!(port.destroy.await, Ok(VmLoss::KeeperLeft));
    assert_eq!(harness.hello().await.keepers, []);
}

#[tokio::test]
async fn no_vm_starts_on_another_users_cores() {
    let (machines, ports) = hypervisor(None);
    let mut harness = Harness::new(Some(machines)).await;
    let _stranger = harness.keeper().await;
    let order = VmOrder {
        node: NODE,
        vm: VM,
        name: VM.name("test"),
        size: None,
        create: Some(VmSpec {
            image: "debian-13".into(),
            revision: None,
            cores: 1,
            memory_mib: 256,
        }),
        owner: "the owner".into(),
        boot_timeout: Duration::MAX,
        heartbeat_grace: Duration::MAX,
        secret: String::new(),
        root: false,
        own_image: None,
        resumable: None,
    };
    harness.send(MasterToHost::Obtain(order)).await;
    assert_eq!(harness.hear().await, gone(VmLoss::KeeperLeft));
    assert!(ports.is_empty());
}

#[tokio::test]
async fn a_vm_that_takes_no_orders_is_destroyed() {
    let (mut harness, _keeper, port) = kept_vm().await;
    for _ in 0..200 {
        let order = NodeOrder::Pass { barrier: 1, ports: Vec::new() };
        harness.send(MasterToHost::Order { node: NODE, vm: Some(VM), owner: me(), order }).await;
    }
    assert_eq!(port.destroy.await, Ok(VmLoss::Failed("it takes no orders".into())));
}
