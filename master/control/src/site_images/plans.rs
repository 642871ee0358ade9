//! Each holder's plan: what it offers, and what it deletes.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::time::Duration;

use topcluster_api::RevisionState::{Current, Previous, Removed, Replaced, RolledBack};
use topcluster_engine::HostId;
use topcluster_model::{BaseImage, Name};
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::site_image::ImagePlan;

use super::holders::{Holder, HolderId};
use crate::{Control, Effect};

impl Control {
    /// For the images directory of the master's machine.
    pub fn masters_image_plan(&self) -> Option<&ImagePlan> {
        self.site_images.holders.get(&HolderId::Master)?.plan.as_ref()
    }

    /// Sends those that have changed. Returns whether something still rests on a spent revision.
    pub(super) fn send_image_plans(&mut self) -> bool {
        let (mut changed, mut is_waiting) = (Vec::new(), false);
        {
            let in_use = LazyCell::new(|| self.in_use_anywhere());
            for (id, holder) in &self.site_images.holders {
                let mut plan = self.plan_with_all_spent(holder);
                // Its hello lists no images while its libvirtd is down.
                let offer = plan.offer(&holder.stock);
                let spent = plan.unused_copies.len() + plan.unused_originals.len();
                plan.unused_originals
                    .retain(|image| !in_use.contains(&image.build) && !offer.contains(image));
                if let HolderId::Host(host) = id {
                    plan.unused_copies.retain(|image| {
                        !offer.contains(image)
                            && !self.engine.kept_images().any(|kept| kept == image)
                            && !self.in_use_on(*host).any(|used| used == *image)
                    });
                }
                is_waiting |= plan.unused_copies.len() + plan.unused_originals.len() < spent;
                if holder.plan.as_ref() != Some(&plan) {
                    changed.push((*id, plan));
                }
            }
        }
        for (id, plan) in changed {
            if let HolderId::Host(host) = id
                && let Some(link) = self.links.of(host)
            {
                self.emit(Effect::Message(
                    link,
                    Box::new(MasterToHost::Images(plan.clone().into())),
                ));
            }
            self.site_images.holders.entry(id).or_default().plan = Some(plan);
        }
        is_waiting
    }

    fn plan_with_all_spent(&self, Holder { stock, work, .. }: &Holder) -> ImagePlan {
        let images = &self.site_images;
        let usable = images.known().rev().filter(|known| match known.state {
            Current | Previous => true,
            // A host that is far behind serves jobs while it catches up.
            Replaced => stock.has(&known.revision.id()),
            _ => false,
        });
        let mut usable = Vec::from_iter(usable);
        usable.sort_by_key(|known| known.state != Current);
        let coming = images.known().filter(|known| known.is_coming());
        let is_spent = |id: &BaseImage, made| {
            images.histories.get(&id.name).is_some_and(|it| it.is_spent(id, made))
        };
        // What a manifest names may be the only build that a host has, or one that failed through a
        // host's fault or a wrong clock. It goes only on an admin's word, or with the next build.
        let may_go = |id: &BaseImage| {
            !stock.named.contains(id)
                || images.find(id).is_some_and(|it| matches!(it.state, RolledBack | Removed))
        };
        let originals =
            stock.originals.iter().filter(|(id, made)| is_spent(id, *made) && may_go(id));
        let copies = stock.copies.iter().filter(|id| is_spent(id, Duration::ZERO));
        ImagePlan {
            usable: usable.iter().map(|known| known.revision.clone()).collect(),
            coming: coming.map(|known| known.revision.clone()).collect(),
            errand: work.as_ref().map(|work| work.errand.clone()),
            unused_copies: copies.cloned().collect(),
            unused_originals: originals.map(|(id, _)| id.clone()).collect(),
        }
    }

    /// What a host that is down has offered does not count, but its VMs do.
    fn in_use_on(&self, id: HostId) -> impl Iterator<Item = BaseImage> {
        let host = self.engine.host(id);
        let offered = host.facts.iter().filter(|_| host.connected).flat_map(|facts| &facts.images);
        let vms =
            self.engine.vms_on(id).map(|vm| BaseImage::new(&vm.kind.image, &vm.kind.revision));
        offered.map(|image| image.base()).chain(vms)
    }

    /// Nobody knows which hosts share a directory, so any of them may rest on any original. These
    /// are builds without their image's name, since an admin may have lent one's files to another.
    fn in_use_anywhere(&self) -> BTreeSet<Name> {
        let of_hosts = self.engine.hosts().flat_map(|(host, _)| self.in_use_on(host));
        let used = BTreeSet::from_iter(of_hosts.chain(self.engine.kept_images().cloned()));
        let mut builds = BTreeSet::from_iter(used.iter().map(|image| image.build.clone()));
        for known in self.site_images.known() {
            if known.is_live() || used.contains(&known.revision.id()) {
                for file in known.revision.manifest.clone().files_mut() {
                    let place = file.parent().and_then(|place| place.file_name()?.to_str());
                    builds.extend(place.map(Name::from));
                }
            }
        }
        builds
    }
}
