//! Which host probes a revision, and who copies from whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use topcluster_api::RevisionState::{self, Copying, Current, Probing};
use topcluster_engine::HostId;
use topcluster_model::BaseImage;
use topcluster_protocol::site_image::{Errand, ErrandKind, Outcome};
use tracing::warn;

use super::holders::{Holder, HolderId, Trouble, Work};
use crate::hosts::printable_end;
use crate::{Control, RecordKey};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(30 * 60);
/// Longer than a host takes to verify a copy, or to give up a source or a boot by itself.
const STALL_TIME: Duration = Duration::from_secs(60 * 60);

impl Control {
    fn revisions_in(&self, state: RevisionState) -> Vec<BaseImage> {
        let known = self.site_images.known().rev().filter(|known| known.state == state);
        known.map(|known| known.revision.id()).collect()
    }

    pub(super) fn conclude_errands(&mut self) {
        let hosts = Vec::from_iter(self.site_images.hosts().map(|(host, _)| host));
        for host in hosts {
            let id = HolderId::Host(host);
            let Some(mut holder) = self.site_images.holders.remove(&id) else { continue };
            holder.work = holder.work.take().and_then(|it| self.follow_work(host, &mut holder, it));
            holder.troubles.retain(|image, _| {
                match self.site_images.find(image).map(|it| it.state) {
                    Some(Probing) => true,
                    Some(Copying | Current) => !holder.stock.has(image),
                    _ => false,
                }
            });
            self.site_images.holders.insert(id, holder);
        }
    }

    /// Returns the work if it is to go on.
    fn follow_work(&mut self, host: HostId, holder: &mut Holder, work: Work) -> Option<Work> {
        let image = work.errand.image.clone();
        let state = self.site_images.find(&image)?.state;
        let is_needed = match work.source {
            None => state == Probing,
            Some(_) if holder.stock.has(&image) => false,
            Some(source) => {
                matches!(state, Probing | Copying | Current)
                    && self.site_images.holders.get(&source).is_some_and(|it| it.can_serve(&image))
            }
        };
        let outcome = holder.stock.outcome.as_ref().filter(|(errand, _)| *errand == work.errand);
        let name = self.engine.host(host).name.clone();
        let reason = match (outcome.map(|(_, outcome)| outcome), work.source) {
            _ if !is_needed => return None,
            (Some(Outcome::Done), None) => return self.probed(&image, None).and(None),
            (Some(Outcome::DoesNotBoot(cause)), _) => {
                let failure = format!("it did not boot on {name}: {}", printable_end(cause));
                return self.probed(&image, Some(failure)).and(None);
            }
            (Some(Outcome::BadSource(cause)), Some(id)) => {
                let source = self.site_images.holders.get_mut(&id)?;
                source.bad_copies = source.bad_copies.saturating_add(1);
                let source = self.holder_name(id);
                format!(
                    "cannot copy it from {}: {cause}",
                    source.as_deref().unwrap_or("the master")
                )
            }
            (Some(Outcome::HostFault(cause)), Some(_)) => format!("cannot copy it: {cause}"),
            (Some(Outcome::HostFault(cause)), None) => format!("cannot probe it: {cause}"),
            _ if self.now - work.since < STALL_TIME => return Some(work),
            _ => "has not got on with it for an hour".into(),
        };
        let reason = format!("{name} {}", printable_end(&reason));
        warn!("revision {} of {}: {reason}", image.build, image.name);
        let tries = holder.troubles.get(&image).map_or(0, |trouble| trouble.tries);
        let next_try = self.now + FIRST_RETRY.saturating_mul(1 << tries.min(16)).min(LONGEST_RETRY);
        holder.troubles.insert(image, Trouble { reason, tries: tries.saturating_add(1), next_try });
        None
    }

    fn probed(&mut self, image: &BaseImage, failure: Option<String>) -> Option<()> {
        if let Some(failure) = &failure {
            warn!("revision {} of {} is not used: {failure}", image.build, image.name);
        }
        self.changed(RecordKey::SiteImage(image.name.clone()));
        self.site_images.histories.get_mut(&image.name).map(|it| it.probed(image, failure))
    }

    /// Absent for the master's machine.
    pub(super) fn holder_name(&self, id: HolderId) -> Option<String> {
        let HolderId::Host(host) = id else { return None };
        Some(self.engine.host(host).name.to_string())
    }

    /// A probe comes first, since all else waits for it. Then hosts get what jobs use now.
    pub(super) fn give_errands(&mut self) {
        self.revisions_in(Probing).iter().for_each(|image| self.arrange_probe(image));
        for image in [Current, Copying].map(|state| self.revisions_in(state)).concat() {
            let lacks = |it: &Holder| !it.stock.has(&image) && it.is_free_for(&image, self.now);
            let hosts = self.site_images.hosts().filter(|(_, holder)| lacks(holder));
            let hosts = Vec::from_iter(hosts.map(|(host, _)| host));
            self.arrange_copies(&image, &hosts);
        }
    }

    /// A revision goes to only one host before it is known to boot.
    fn arrange_probe(&mut self, image: &BaseImage) {
        let hosts = || self.site_images.hosts();
        if hosts().any(|(_, it)| it.work.as_ref().is_some_and(|it| it.errand.image == *image)) {
            return;
        }
        let free = hosts().filter(|(_, it)| it.is_free_for(image, self.now));
        let free = free.filter(|(_, it)| self.config.image_copies.copies || it.stock.has(image));
        // The probe's VM is outside any allocation, so it goes where it disturbs least.
        let best = free.min_by_key(|(id, holder)| {
            let host = self.engine.host(*id);
            let cores = host.listing.as_ref().map_or(0, |listing| listing.cores);
            let idle = Reverse(cores.saturating_sub(host.allocated_cores));
            let tries = holder.troubles.get(image).map_or(0, |trouble| trouble.tries);
            (tries, !holder.stock.has(image), host.health.drained.is_some(), idle)
        });
        match best.map(|(host, holder)| (host, holder.stock.has(image))) {
            Some((host, true)) => {
                let kind = ErrandKind::Probe { boot_timeout: self.config.boot_timeout };
                self.give_errand(host, image, kind, None);
            }
            Some((host, false)) => self.arrange_copies(image, &[host]),
            None => {}
        }
    }

    fn arrange_copies(&mut self, image: &BaseImage, hosts: &[HostId]) {
        let (policy, holders) = (self.config.image_copies, &self.site_images.holders);
        if hosts.is_empty() || !policy.copies {
            return;
        }
        let mut loads = BTreeMap::<HolderId, usize>::new();
        for source in holders.values().filter_map(|holder| holder.work.as_ref()?.source) {
            *loads.entry(source).or_default() += 1;
        }
        let mut places = Vec::new();
        for (id, holder) in holders.iter().filter(|(_, holder)| holder.can_serve(image)) {
            let Some(address) = self.source_address(*id, holder) else { continue };
            let free = loads.get(id).copied().unwrap_or(0)..policy.fan_out.get();
            places
                .extend(free.take(hosts.len()).map(|load| (holder.bad_copies, load, *id, address)));
        }
        places.sort_unstable();
        for (host, (.., source, from)) in hosts.iter().zip(places) {
            self.give_errand(*host, image, ErrandKind::Copy { from }, Some(source));
        }
    }

    fn source_address(&self, id: HolderId, holder: &Holder) -> Option<SocketAddr> {
        let address = match id {
            HolderId::Host(host) => self.engine.host(host).facts.as_ref()?.address?,
            HolderId::Master => Ipv4Addr::UNSPECIFIED.into(),
        };
        Some((address, holder.stock.port?).into())
    }

    fn give_errand(
        &mut self,
        host: HostId,
        image: &BaseImage,
        kind: ErrandKind,
        source: Option<HolderId>,
    ) {
        let images = &mut self.site_images;
        images.errands_given += 1;
        let errand = Errand { number: images.errands_given, image: image.clone(), kind };
        let holder = images.holders.entry(HolderId::Host(host)).or_default();
        holder.work = Some(Work { errand, source, since: self.now });
    }
}
