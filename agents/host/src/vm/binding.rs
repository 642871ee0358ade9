//! Binds a running guest to its job's node, and tells the master.

use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use topcluster_model::NodeId;
use topcluster_protocol::guest::Tenant;
use topcluster_protocol::host::VmOrder;
use topcluster_protocol::router;
use topcluster_relay::{VmEvent, VmEvents};

use super::error::VmError;
use super::record::{Phase, Tenancy};
use super::state::Vm;

impl Tenancy {
    pub(super) async fn of(order: VmOrder) -> Result<Self, VmError> {
        let name = order.owner.clone();
        let owner =
            spawn_blocking(move || topcluster_machine::unprivileged_account(&name)).await??;
        Ok(Self { order, owner })
    }
}

impl Vm {
    pub(super) async fn bring_up(
        &mut self,
        Tenancy { order, owner }: &Tenancy,
        events: &VmEvents,
        start: impl AsyncFnOnce(&mut Self) -> Result<(), VmError>,
    ) -> Result<(), VmError> {
        let (began, node) = (Instant::now(), order.node);
        let bind = async {
            start(self).await?;
            self.note_change(false)?;
            let tenant =
                Tenant { node, owner: owner.clone(), shares: self.shares(), root: order.root };
            self.bind(Some(tenant)).await
        };
        timeout(order.boot_timeout, bind).await.map_err(|_| VmError::BootTimedOut)??;
        events.send(self.readiness(node)).await;
        tracing::info!("{} serves {node} after {:.3?}", order.name, began.elapsed());
        Ok(())
    }

    /// Returns when the guest has its identity, and the size that it is allowed now.
    pub(super) async fn bind(&mut self, tenant: Option<Tenant>) -> Result<(), VmError> {
        let (record, name) = (&self.record, self.record.name.clone());
        let rank = if let Phase::Bound(it) = &record.phase { it.order.node.rank } else { 0 };
        let size = record.layout.as_ref().map(|it| it.for_guest(record.added_mib.clone()));
        let network = self.network(rank);
        self.instance.guest().await?.bind(&name, network, size, tenant).await
    }

    pub(super) fn note_change(&mut self, is_changing: bool) -> Result<(), VmError> {
        if std::mem::replace(&mut self.record.is_changing, is_changing) != is_changing {
            self.instance.dir.store(&self.record)?;
        }
        Ok(())
    }

    pub(super) fn readiness(&self, node: NodeId) -> VmEvent {
        VmEvent::Ready {
            node,
            address: self.record.address.unwrap_or(router::address_of(node.rank)),
            router: self.record.confinement.router.map(|it| it.ports.peers),
            is_clone: self.record.is_clone,
        }
    }
}
