//! The site's images, as `image list` shows them.

use std::collections::BTreeMap;

use topcluster_api::RevisionState::{Copying, Current, Failed, Probing};
use topcluster_api::{ImageCopy, RevisionStatus, SiteImage};
use topcluster_model::{BaseImage, Name};

use super::history::{History, Known};
use super::holders::HolderId;
use crate::Control;

impl Control {
    pub fn site_images(&self) -> Vec<SiteImage> {
        let mut offers = BTreeMap::<BaseImage, (Name, Vec<String>)>::new();
        for (_, host) in self.engine.hosts().filter(|(_, host)| host.connected) {
            for image in host.facts.iter().flat_map(|facts| &facts.images) {
                let offer = offers.entry(image.base()).or_insert((image.os.clone(), Vec::new()));
                offer.1.push(host.name.to_string());
            }
        }
        let mut vms = BTreeMap::<BaseImage, usize>::new();
        for vm in self.engine.vms() {
            *vms.entry(BaseImage::new(&vm.kind.image, &vm.kind.revision)).or_default() += 1;
        }
        let (mut all, histories) = (BTreeMap::new(), &self.site_images.histories);
        for (name, history) in histories.iter().filter(|(_, it)| !it.is_removed()) {
            let current = history.latest(Current);
            let Some(shown) = current.or(history.revisions.last()) else { continue };
            let offer = current.and_then(|known| offers.remove(&known.revision.id()));
            let revisions = history.revisions.iter().rev();
            let news =
                revisions.clone().find(|it| it.is_coming() || is_latest_failure(history, it));
            let image = SiteImage {
                name: name.to_string(),
                os: shown.revision.manifest.os.clone(),
                revision: current.map(|known| known.revision.manifest.revision.clone()),
                hosts: offer.map(|(_, hosts)| hosts).unwrap_or_default(),
                state: news.unwrap_or(shown).state,
                revisions: revisions.filter_map(|it| self.status_of(history, it, &vms)).collect(),
            };
            all.insert(name.clone(), image);
        }
        // Only agents of an earlier release offer these.
        for (id, (os, hosts)) in offers.into_iter().filter(|it| !histories.contains_key(&it.0.name))
        {
            let (name, os, revision) =
                (id.name.to_string(), os.to_string(), Some(id.build.to_string()));
            let image =
                SiteImage { name, os, revision, hosts, state: Current, revisions: Vec::new() };
            all.insert(id.name, image);
        }
        let mut all = Vec::from_iter(all.into_values());
        for image in &mut all {
            image.hosts.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        }
        all
    }

    /// Absent if nothing is left of the revision.
    fn status_of(
        &self,
        history: &History,
        known: &Known,
        vms: &BTreeMap<BaseImage, usize>,
    ) -> Option<RevisionStatus> {
        let (images, id) = (&self.site_images, known.revision.id());
        let (mut on_hosts, mut lacking, mut copies) = (0, 0, Vec::new());
        let mut problems = Vec::from_iter(known.failure.clone());
        for (host, holder) in images.hosts() {
            let has = holder.stock.has(&id) || holder.stock.originals.iter().any(|it| it.0 == id);
            on_hosts += usize::from(has || holder.stock.copies.contains(&id));
            lacking += usize::from(!holder.stock.has(&id));
            problems.extend(holder.troubles.get(&id).map(|trouble| trouble.reason.clone()));
            let work = holder.work.as_ref().filter(|work| work.errand.image == id);
            copies.extend(work.and_then(|work| work.source).map(|source| ImageCopy {
                host: self.engine.host(host).name.to_string(),
                from: self.holder_name(source),
                copied_mib: holder.stock.copied_bytes >> 20,
            }));
        }
        let of_earlier_release = self.engine.hosts().filter(|(host, it)| {
            it.connected && !images.holders.contains_key(&HolderId::Host(*host))
        });
        let offered = of_earlier_release.flat_map(|(_, it)| &it.facts).flat_map(|it| &it.images);
        on_hosts += offered.filter(|image| image.base() == id).count();
        let is_anywhere = images.is_anywhere(&id);
        if known.is_live() && !is_anywhere {
            problems.push("no machine that is up has it".into());
        } else if known.state == Probing && on_hosts + copies.len() + problems.len() == 0 {
            problems.push("it waits for a host to get it".into());
        }
        let vms = vms.get(&id).copied().unwrap_or(0);
        let is_left = is_anywhere || on_hosts + vms > 0;
        (known.is_live() || is_left || is_latest_failure(history, known)).then(|| RevisionStatus {
            revision: known.revision.manifest.revision.clone(),
            state: known.state,
            size_mib: known.revision.bytes().div_ceil(1 << 20),
            on_hosts,
            awaited_by: if matches!(known.state, Probing | Copying | Current) {
                lacking
            } else {
                0
            },
            copies,
            vms,
            has_checkpoints: self.engine.kept_images().any(|kept| *kept == id),
            problems,
        })
    }
}

/// Such a one is shown until another revision has come.
fn is_latest_failure(history: &History, known: &Known) -> bool {
    known.state == Failed && history.revisions.last().is_some_and(|it| std::ptr::eq(it, known))
}
