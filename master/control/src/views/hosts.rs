//! The site's hosts and VMs.

use std::collections::HashMap;

use topcluster_api::{CacheEntry, CacheState, CachedApp, HostState, HostStatus, ImageStatus};
use topcluster_engine::{AppValue, Engine, Host, Vm, VmState};
use topcluster_model::{Image, Tier};

use crate::Control;

impl Control {
    /// They come in no order.
    pub fn host_statuses(&self) -> Vec<HostStatus> {
        let known =
            self.engine.hosts().filter(|(_, host)| host.connected || host.listing.is_some());
        let mut hosts: HashMap<_, _> =
            known.map(|(id, host)| (id, status(&self.engine, host))).collect();
        for vm in self.engine.vms() {
            match hosts.get_mut(&vm.host) {
                Some(host) if vm.node().is_some() => host.running_vms += 1,
                Some(host) => host.pooled_vms += 1,
                None => {}
            }
        }
        hosts.into_values().collect()
    }

    pub fn cache_entry(&self, vm: &Vm) -> CacheEntry {
        let value = self.engine.vm_value(vm);
        let app = |app: AppValue| CachedApp {
            application: app.label.to_string(),
            deploy_seconds: app.deploy_seconds,
            probability: app.probability,
            replicas: app.replicas,
            value: app.value,
        };
        CacheEntry {
            name: self.vm_name(vm.id),
            host: self.engine.host(vm.host).name.to_string(),
            image: vm.kind.own_image.as_ref().map_or(&vm.kind.image, |_| &vm.kind.os).to_string(),
            cores: vm.kind.cores,
            memory_mib: vm.kind.memory_mib,
            disk_mib: vm.disk_mib,
            state: match vm.state {
                VmState::Pooled(Tier::Paused) => CacheState::Paused,
                VmState::Pooled(Tier::Saved) => CacheState::Saved,
                VmState::Bound(_) | VmState::Leaving(..) => CacheState::InUse,
            },
            owner: vm.tenant.as_deref().map(Into::into),
            pinned: vm.pinned,
            idle_seconds: if vm.node().is_some() {
                0.0
            } else {
                (self.now - vm.last_used).as_secs_f64()
            },
            value: value.value,
            boot_value: value.boot_value,
            score: value.score,
            applications: value.apps.into_iter().map(app).collect(),
        }
    }
}

fn reason(engine: &Engine, host: &Host) -> Option<String> {
    let set_aside = host.health.set_aside.iter().map(|failing| {
        let (image, reason) = (&failing.image, &failing.reason);
        format!(
            "{} is set aside after failures: {reason}",
            image.as_deref().unwrap_or("bare metal")
        )
    });
    let paused = engine.is_paused().then(|| HostStatus::PAUSED.into());
    let closed = host.listing.as_ref().and_then(|listing| listing.closed.as_ref());
    let closed = closed.map(|reason| format!("the scheduler has it as {reason}"));
    let drained = host.health.drained.clone().into_iter().chain(closed);
    let reasons: Vec<_> = drained.chain(set_aside).chain(paused).collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

fn status(engine: &Engine, host: &Host) -> HostStatus {
    let (facts, listing) = (host.facts.as_ref(), host.listing.as_ref());
    let image = |image: &Image| ImageStatus {
        name: image.name.to_string(),
        os: image.os.to_string(),
        mode: image.mode,
    };
    let preinstalled = facts.into_iter().flat_map(|facts| facts.preinstalled.iter().cloned());
    let installed = host.installed.iter().map(|copy| engine.app_value(copy).label);
    HostStatus {
        name: host.name.to_string(),
        state: match (listing, host.connected) {
            (None, _) => HostState::Unlisted,
            (Some(listing), false) if listing.asleep => HostState::Asleep,
            (Some(_), false) => HostState::Down,
            (Some(listing), _) if listing.closed.is_some() => HostState::Drained,
            _ if host.health.drained.is_some() => HostState::Drained,
            _ => HostState::Up,
        },
        reason: reason(engine, host),
        scheduler_reason: listing.and_then(|listing| listing.closed.clone()),
        os: facts.map(|facts| facts.os.to_string()),
        cores: listing.map_or(0, |listing| listing.cores),
        held_cores: host.allocated_cores,
        memory_mib: listing.map_or(0, |listing| listing.memory_mib),
        accelerator: facts.and_then(|facts| facts.accelerator.as_deref().map(Into::into)),
        images: facts.into_iter().flat_map(|facts| &facts.images).map(image).collect(),
        applications: preinstalled.chain(installed).map(|label| label.to_string()).collect(),
        running_vms: 0,
        pooled_vms: 0,
    }
}
