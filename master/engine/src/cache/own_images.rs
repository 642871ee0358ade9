//! Which hosts have which of the users' own images, within each host's budget.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::ImageKey;

use super::Requests;
use crate::hosts::CachedImage;
use crate::{Engine, HostId, HostOrder, Place, RecordKey, Vm};

#[derive(Default)]
pub(crate) struct OwnImages {
    pub(crate) holders: FxHashMap<ImageKey, BTreeSet<HostId>>,
    /// The nodes whose hosts are getting an image.
    pub(crate) fetchers: FxHashMap<ImageKey, Vec<Place>>,
}

impl Engine {
    pub(crate) fn has_image(&self, host: HostId, key: &ImageKey) -> bool {
        self.own_images.holders.get(key).is_some_and(|hosts| hosts.contains(&host))
    }

    /// Changes nothing about an image that the host is known to have.
    pub(crate) fn add_image(&mut self, host: HostId, key: ImageKey, size_mib: u64) {
        if self.own_images.holders.entry(key.clone()).or_default().insert(host) {
            let (last_used, cost, requests) = (self.now, None, Requests::default());
            self.cluster.host_mut(host).own_images.push(CachedImage {
                key,
                size_mib,
                last_used,
                cost,
                requests,
            });
            self.changed(RecordKey::Host(host));
        }
    }

    /// `took` is how long a job has waited for the image. The first such time is its cost.
    pub(crate) fn touch_image(&mut self, host: HostId, key: &ImageKey, took: Option<Duration>) {
        if let Some(copy) =
            self.cluster.host_mut(host).own_images.iter_mut().find(|it| it.key == *key)
        {
            (copy.last_used, copy.cost) = (self.now, copy.cost.or(took));
            copy.requests.add(self.now, self.config.demand_half_life);
            self.changed(RecordKey::Host(host));
        }
    }

    fn forget_image(&mut self, host: HostId, key: &ImageKey) {
        self.cluster.host_mut(host).own_images.retain(|copy| copy.key != *key);
        let holders = &mut self.own_images.holders;
        if holders.get_mut(key).is_some_and(|hosts| hosts.remove(&host) && hosts.is_empty()) {
            holders.remove(key);
        }
        self.changed(RecordKey::Host(host));
    }

    /// A wrong record only costs time, since a host gets whatever it lacks when a job needs it.
    pub(crate) fn reconcile_images(&mut self, host: HostId, reported: Vec<(ImageKey, u64)>) {
        let there = BTreeSet::from_iter(reported.iter().map(|(key, _)| key));
        let known = self.cluster.host(host).own_images.iter().map(|copy| &copy.key);
        for key in Vec::from_iter(known.filter(|key| !there.contains(key)).cloned()) {
            self.forget_image(host, &key);
        }
        reported.into_iter().for_each(|(key, size_mib)| self.add_image(host, key, size_mib));
        self.trim_images(host);
    }

    /// Evicts from the least valuable image up, with the pooled VMs that rest on each. The images of
    /// running jobs, of checkpoints and of pinned VMs stay, even beyond the budget.
    pub(crate) fn trim_images(&mut self, host: HostId) {
        let cached = &self.cluster.host(host).own_images;
        let total_mib = cached.iter().fold(0_u64, |sum, copy| sum.saturating_add(copy.size_mib));
        let mut excess_mib = total_mib.saturating_sub(self.config.pool.images_mib);
        if excess_mib == 0 {
            return;
        }
        let of_jobs =
            self.cluster.host(host).allocations().filter_map(|id| self.allocation(id)?.image_key());
        let is_kept = |vm: &&Vm| vm.pinned || !vm.is_idle();
        let of_vms = self.vms_on(host).filter(is_kept).filter_map(|vm| vm.kind.own_image.clone());
        let of_checkpoints = self.kept_images.of_jobs.values().filter_map(|(_, own)| own.clone());
        let in_use = BTreeSet::from_iter(of_jobs.chain(of_vms).chain(of_checkpoints));
        let scored = cached.iter().filter(|copy| !in_use.contains(&copy.key)).map(|copy| {
            let replicas = self.own_images.holders.get(&copy.key).map_or(1, BTreeSet::len);
            (self.image_score(copy, replicas), copy.key.clone(), copy.size_mib)
        });
        let mut scored = Vec::from_iter(scored);
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, key, size_mib) in scored {
            if excess_mib == 0 {
                break;
            }
            excess_mib = excess_mib.saturating_sub(size_mib);
            let resting = self.vms_on(host).filter(|vm| vm.kind.own_image.as_ref() == Some(&key));
            Vec::from_iter(resting.map(|vm| vm.id)).into_iter().for_each(|vm| self.discard_vm(vm));
            self.forget_image(host, &key);
            self.send(host, HostOrder::Evict(key));
        }
    }
}
