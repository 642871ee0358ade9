//! Tells the master what the hypervisor offers and has, and passes on its plan for the site's images.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::watch;
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::site_image::{ErrandKind, ImagePlan};

use super::records::State;
use crate::machines::Offer;

impl State {
    pub(crate) fn pass_plans_to(&mut self, plans: watch::Sender<Option<Arc<ImagePlan>>>) {
        self.site_images.plans = plans;
    }

    pub(super) fn master_is_at(&mut self, address: IpAddr) {
        (self.site_images.master, self.site_images.has_had_plan) = (Some(address), false);
    }

    pub(super) fn pass_plan(&mut self, mut plan: ImagePlan) {
        if let Some(ErrandKind::Copy { from }) = plan.errand.as_mut().map(|it| &mut it.kind)
            && let Some(master) = self.site_images.master.filter(|_| from.ip().is_unspecified())
        {
            from.set_ip(master);
        }
        self.site_images.has_had_plan = true;
        self.site_images.plans.send_replace(Some(Arc::new(plan)));
    }

    /// A hello has the master repeat its orders, which a copy's progress is no reason for.
    pub(crate) fn offer(&mut self, mut offer: Offer) {
        let (hello, stock) = (&mut self.hello, offer.stock.take());
        let is_same = std::mem::replace(&mut self.site_images.offer, offer.clone()) == offer;
        (hello.accelerator, hello.hardware) = (offer.accelerator, offer.hardware);
        (hello.images, hello.kept_images) = (offer.images, offer.kept_images);
        hello.stock.clone_from(&stock);
        match stock.filter(|_| is_same && self.site_images.has_had_plan) {
            Some(stock) => self.tell(HostToMaster::Stock(Box::new(stock))),
            None => self.say_hello(),
        }
    }
}
