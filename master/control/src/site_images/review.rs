//! Moves revisions on as far as the hosts' reports allow.

use std::time::Duration;

use topcluster_api::RevisionState::{Copying, Current};
use topcluster_model::BaseImage;
use tracing::info;

use crate::timer::Timer;
use crate::{Control, RecordKey};

/// While something waits: for another try, for a copy to get on, or for the last VM on a revision.
const RECHECK: Duration = Duration::from_secs(5);

impl Control {
    pub(crate) fn review_images(&mut self) {
        self.conclude_errands();
        self.promote_revisions();
        self.give_errands();
        let awaits_deletion = self.send_image_plans();
        let mut holders = self.site_images.holders.values();
        if awaits_deletion || holders.any(|it| it.work.is_some() || !it.troubles.is_empty()) {
            self.timers.set_by(Timer::ReviewImages, self.now + RECHECK);
        }
    }

    fn promote_revisions(&mut self) {
        let booted = self.site_images.known().filter(|known| known.state == Copying);
        let ready = booted.map(|known| known.revision.id()).filter(|id| self.has_spread(id));
        for id in Vec::from_iter(ready) {
            info!("jobs get revision {} of {}", id.build, id.name);
            let images = &mut self.site_images;
            let is_held = |id: &BaseImage| images.holders.values().any(|it| it.stock.has(id));
            let at_hand = images.known().map(|known| known.revision.id()).filter(is_held).collect();
            images.histories.entry(id.name.clone()).or_default().promote(&id, &at_hand);
            self.changed(RecordKey::SiteImage(id.name));
        }
    }

    /// Hosts change over together, so that a parallel job's nodes are alike. One that has failed to
    /// copy the revision holds nobody up, and offers the earlier one until it succeeds.
    fn has_spread(&self, id: &BaseImage) -> bool {
        let images = &self.site_images;
        let is_first = images.histories.get(&id.name).is_none_or(|it| it.latest(Current).is_none());
        let is_awaited = !is_first
            && self.config.image_copies.copies
            && images.hosts().any(|(_, it)| !it.stock.has(id) && !it.troubles.contains_key(id));
        !is_awaited && images.hosts().any(|(_, holder)| holder.stock.has(id))
    }
}
