//! The state of one VM's task.

use std::sync::Arc;

use topcluster_model::{Tier, VmId};
use topcluster_relay::VmState;

use super::dir::VmDir;
use super::instance::Instance;
use super::record::{Phase, Record};
use crate::addresses::Lease;
use crate::hypervisor::Hypervisor;

pub(crate) struct Vm {
    pub(super) host: Arc<Hypervisor>,
    pub(super) record: Record,
    pub(super) instance: Instance,
    _lease: Option<Lease>,
}

impl Vm {
    /// Loads a VM that an earlier agent left, without checking that its QEMU still runs.
    pub(crate) fn recover(host: &Arc<Hypervisor>, dir: VmDir) -> Option<(VmId, VmState, Self)> {
        let record = dir.load(&host.boot_id)?;
        let lease = match record.address {
            Some(address) => Some(host.addresses.claim(address)?),
            None => None,
        };
        let state = match &record.phase {
            Phase::Bound(tenancy) => {
                VmState::Bound { node: tenancy.order.node, owner: tenancy.order.owner.clone() }
            }
            Phase::Paused => VmState::Pooled(Tier::Paused),
            Phase::Saved => VmState::Pooled(Tier::Saved),
        };
        Some((record.id, state, Self::new(host.clone(), dir, record, lease)))
    }

    pub(crate) fn uuid(&self) -> &str {
        &self.record.uuid
    }

    pub(super) fn new(
        host: Arc<Hypervisor>,
        dir: VmDir,
        record: Record,
        lease: Option<Lease>,
    ) -> Self {
        let instance = Instance::new(&host, dir, &record.uuid);
        Self { host, record, instance, _lease: lease }
    }
}
