//! Passes orders about a job's own image to the hypervisor, for as long as the job has its keeper.

use std::sync::Arc;

use topcluster_model::NodeId;
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::node::{AgentToWorker, Failure};
use topcluster_protocol::own_image::{ImageOrder, ImageReport};

use super::records::{ImageWork, State};
use crate::events::{Event, KeeperKey, has_room_for_reply};
use crate::machines::{ImageProgress, OwnImages};

impl State {
    pub(crate) fn describe_vms(
        &mut self,
        lacks_bridge: bool,
        own_images: Option<Arc<dyn OwnImages>>,
    ) {
        (self.hello.lacks_bridge, self.own_images) = (lacks_bridge, own_images);
    }

    /// A repeat is ignored while the work goes on. Afterwards it finds the image in the cache.
    pub(super) fn order_image(&mut self, mut order: ImageOrder) {
        let (node, user) = (order.node, order.owner.clone());
        let key = KeeperKey { attempt: node.attempt, user };
        let Some(own_images) = self.own_images.clone() else {
            let failure = Failure { reason: "its host runs no VMs".into(), site_fault: true };
            return self.tell(HostToMaster::Image { node, report: ImageReport::Failed(failure) });
        };
        let kept = self.keepers.get_mut(&key).filter(|kept| kept.is_connected());
        let (Some(kept), kind) = (kept, std::mem::discriminant(&order.task)) else { return };
        kept.image_work.retain(|work| !work.task.is_finished());
        if kept.image_work.iter().any(|work| (work.node, work.kind) == (node, kind)) {
            return;
        }
        let keepers = kept.arrival.allocation.variables.iter().filter_map(|(name, value)| {
            Some((name.to_str()?.to_owned(), value.to_str()?.to_owned()))
        });
        order.variables.splice(..0, keepers);
        let events = self.events.another();
        let progress = ImageProgress { key: key.clone(), node, source: events.clone() };
        let work = own_images.carry_out(order, kept.arrival.pid, progress);
        let report = async move { events.send_now(Event::Image { key, node, report: work.await }) };
        kept.image_work.push(ImageWork { node, kind, task: self.tasks.spawn(report) });
    }

    pub(super) fn on_image_report(&mut self, key: &KeeperKey, node: NodeId, report: ImageReport) {
        let orders = self.keepers.get(key).and_then(|kept| kept.orders.as_ref());
        if let (ImageReport::Progress(line), Some(orders)) = (&report, orders)
            && has_room_for_reply(orders)
        {
            let _ = orders.try_send(AgentToWorker::Progress(line.clone()));
        }
        self.tell(HostToMaster::Image { node, report });
    }
}
