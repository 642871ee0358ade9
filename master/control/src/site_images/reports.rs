//! What hosts and the master's machine say that they have.

use std::collections::BTreeSet;
use std::time::Duration;

use topcluster_api::RevisionState::*;
use topcluster_engine::HostId;
use topcluster_model::Image;
use topcluster_protocol::host::HostReport;
use topcluster_protocol::site_image::Stock;

use super::holders::HolderId;
use crate::timer::Timer;
use crate::{Control, RecordKey};

/// Reports come in waves, and one review serves a whole wave.
const REVIEW_DELAY: Duration = Duration::from_millis(200);
const IMAGES_ARCHITECTURE: &str = "x86_64";

impl Control {
    /// Takes the hello's stock. A host that has had no plan on this link may be behind, so its offer
    /// loses the revisions that jobs must not get.
    pub(crate) fn check_offer(&mut self, host: HostId, hello: &mut HostReport) {
        let (id, follows_plans) = (HolderId::Host(host), hello.stock.is_some());
        if let Some(stock) = hello.stock.take() {
            let holder = self.site_images.holders.entry(id).or_default();
            holder.wants_images = hello.architecture == IMAGES_ARCHITECTURE;
            self.take_stock(id, stock, &hello.images);
        }
        hello.images.iter().for_each(|image| self.adopt_image(image));
        let images = &self.site_images;
        if images.holders.get(&id).is_none_or(|holder| holder.plan.is_none()) {
            hello.images.retain(|image| match images.find(&image.base()).map(|it| it.state) {
                Some(Current | Previous | Replaced) => true,
                Some(Failed | RolledBack | Removed) => false,
                // An agent of an earlier release has nothing else to offer.
                Some(Probing | Copying | Overtaken) | None => !follows_plans,
            });
        }
    }

    /// A site that had its images before it kept their history goes on with them.
    fn adopt_image(&mut self, image: &Image) {
        let id = image.base();
        if let Some(history) = self.site_images.histories.get_mut(&id.name)
            && history.revisions.iter().all(|known| known.is_coming())
            && history.find(&id).is_some()
        {
            history.promote(&id, &BTreeSet::new());
            self.changed(RecordKey::SiteImage(id.name));
            self.review_images_soon();
        }
    }

    pub(crate) fn host_has(&mut self, host: HostId, stock: Stock) {
        self.take_stock(HolderId::Host(host), stock, &[]);
    }

    pub(crate) fn master_has(&mut self, stock: Stock) {
        self.take_stock(HolderId::Master, stock, &[]);
    }

    fn take_stock(&mut self, id: HolderId, stock: Stock, offer: &[Image]) {
        for revision in &stock.whole {
            let is_offered = offer.iter().any(|image| revision.is(&image.base()));
            let history = self.site_images.histories.entry(revision.name.clone()).or_default();
            if history.learn(revision, is_offered, self.now.since_epoch()) {
                self.changed(RecordKey::SiteImage(revision.name.clone()));
            }
        }
        let holder = self.site_images.holders.entry(id).or_default();
        let has_got_on = holder.stock.copied_bytes != stock.copied_bytes;
        holder.stock.copied_bytes = stock.copied_bytes;
        if let Some(work) = holder.work.as_mut().filter(|_| has_got_on) {
            work.since = self.now;
        }
        if !has_got_on || holder.stock != stock {
            holder.stock = stock;
            self.review_images_soon();
        }
    }

    pub(crate) fn forget_stock(&mut self, host: HostId) {
        if self.site_images.holders.remove(&HolderId::Host(host)).is_some() {
            self.review_images_soon();
        }
    }

    fn review_images_soon(&mut self) {
        self.timers.set_by(Timer::ReviewImages, self.now + REVIEW_DELAY);
    }
}
