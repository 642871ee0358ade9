//! Correcting our records from what hosts and the scheduler report, and repeating open orders.
//! This is the only recovery path: after a restart, every host simply connects anew.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::{InstallMethod, Inventory, Name, Tier, VmId, VmLoss};

use super::placeholder::LATE_SUBMISSION;
use crate::allocation::SubmitState;
use crate::cache::Shelf;
use crate::node::Step;
use crate::timer::Timer;
use crate::{
    Allocation, AllocationId, AllocationState, Ending, Engine, HostArrival, HostId, HostOrder,
    Node, RecordKey, ReleaseStage, SchedulerCall, Time, Vm, VmState,
};

/// Hosts come and go in waves, so the requests that wait for them are reviewed once for each wave.
const SITE_SETTLING: Duration = Duration::from_secs(3);
const LISTING_INTERVAL: Duration = Duration::from_secs(60);
/// The least time between two tries of a call to the scheduler.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

impl Engine {
    pub(crate) fn list_site(&mut self) {
        self.placeholders.listed = self.now;
        self.call(SchedulerCall::ListSite);
        if self.config.poll_interval.is_some() {
            self.timers.set(Timer::ListSite, self.now + LISTING_INTERVAL);
        }
    }

    /// Asks the scheduler for its hosts, unless it is being asked or has answered within this time.
    pub fn refresh_listing(&mut self, fresh_for: Duration) {
        let is_stale = self.now - self.placeholders.listing_heard >= fresh_for;
        if self.config.poll_interval.is_some() && is_stale && !self.awaits_listing() {
            self.list_site();
        }
    }

    /// Whether the scheduler has yet to answer the latest question about its hosts.
    pub fn awaits_listing(&self) -> bool {
        self.placeholders.listing_heard < self.placeholders.listed
    }

    pub(crate) fn list_site_soon(&mut self) {
        self.timers
            .set_by(Timer::ListSite, self.now.max(self.placeholders.listed + RETRY_INTERVAL));
    }

    /// Deletes the scheduler's records of VMs that serve no job. A VM's id is never used again, so a
    /// forgotten VM cannot be about to join. A pooled VM that has a record is destroyed first.
    pub(crate) fn guests_listed(&mut self, asked: Time, mut vms: Vec<VmId>) {
        vms.retain(|id| {
            let last_used = self.vm(*id).map(|vm| vm.last_used);
            last_used.is_none_or(|last_used| last_used < asked && self.evict(*id).is_ok())
        });
        if !vms.is_empty() {
            self.call(SchedulerCall::Unregister { allocation: None, vms });
        }
    }

    pub(crate) fn site_listed(&mut self, Inventory { hosts, queues, .. }: Inventory) {
        self.placeholders.listing_heard = self.now;
        let queues_changed = self.cluster.queues != queues;
        if queues_changed {
            self.cluster.queues = queues;
            self.changed(RecordKey::Totals);
        }
        let mut listed: FxHashMap<_, _> =
            hosts.into_iter().map(|it| (self.host_id(&it.name), it)).collect();
        for id in self.cluster.hosts().map(|(id, _)| id).collect::<Vec<_>>() {
            let listing = listed.remove(&id);
            if queues_changed || self.cluster.host(id).listing != listing {
                self.cluster.host_mut(id).listing = listing;
                self.host_changed(id);
            }
        }
    }

    pub(super) fn host_changed(&mut self, host: HostId) {
        self.cluster.host_changed(host);
        self.changed(RecordKey::Host(host));
        self.timers.set_by(Timer::SiteChanged, self.now + SITE_SETTLING);
    }

    pub(crate) fn site_settled(&mut self) {
        self.backlog.retry_short_of_hosts();
        self.revise_placeholders(usize::MAX);
        self.woken.extend(self.builds.waiting_for.drain().flat_map(|(_, waiters)| waiters));
    }

    /// The host's jobs may well be running still. If not, the scheduler ends their placeholders.
    pub(crate) fn host_disconnected(&mut self, host: HostId) {
        self.cluster.host_mut(host).connected = false;
        self.host_changed(host);
        for id in self.cluster.host(host).allocations().collect::<Vec<_>>() {
            self.with(id, |engine, alloc| engine.set_deadline(alloc));
        }
    }

    pub(crate) fn host_connected(&mut self, arrival: HostArrival) {
        let HostArrival { host, facts, installed, own_images, vms, keepers } = arrival;
        let record = self.cluster.host_mut(host);
        let is_new_link = !record.connected;
        if is_new_link || record.facts.as_ref() != Some(&facts) {
            (record.connected, record.facts) = (true, Some(facts));
            self.host_changed(host);
        }
        self.reconcile_apps(host, &installed, is_new_link);
        self.name_kept_images(host);
        for id in self.cluster.host(host).allocations().collect::<Vec<_>>() {
            self.with(id, |engine, alloc| {
                if keepers.iter().all(|keeper| keeper.attempt != alloc.id) {
                    engine.keeper_left(alloc, host);
                }
            });
        }
        self.reconcile_vms(host, &vms);
        // On a link that was up already, the list may have crossed an order to evict.
        if is_new_link && self.cluster.host(host).has_hypervisor() {
            self.reconcile_images(host, own_images);
        }
        for id in self.cluster.host(host).allocations().collect::<Vec<_>>() {
            self.with(id, |engine, alloc| engine.repeat_orders(alloc, host));
        }
        for keeper in keepers {
            self.keeper_arrived(host, &keeper);
        }
    }

    /// On a link that was up already, the report may have crossed an order to evict what it lists.
    fn reconcile_apps(&mut self, host: HostId, reported: &[(Name, u64)], is_new_link: bool) {
        let shelf = Shelf::Host(host);
        let known: Vec<_> = self.apps_on(shelf).iter().map(|app| app.digest.clone()).collect();
        for digest in
            known.iter().filter(|digest| reported.iter().all(|(other, _)| other != *digest))
        {
            self.remove_app(shelf, digest);
        }
        for (digest, size_mib) in reported {
            if is_new_link && !known.contains(digest) && !self.is_being_evicted(host, digest) {
                self.add_app(shelf, digest, *size_mib);
            }
        }
    }

    fn is_being_evicted(&self, host: HostId, digest: &Name) -> bool {
        let here = self.cluster.host(host).allocations().filter_map(|id| self.allocation(id));
        here.flat_map(|alloc| &alloc.nodes).any(|node| {
            let evicts =
                matches!(&node.step, Step::Installing(order) if order.evict.contains(digest));
            evicts && node.host == host && node.vm.is_none()
        })
    }

    fn reconcile_vms(&mut self, host: HostId, reported: &[(VmId, Option<Tier>)]) {
        for (vm, tier) in reported {
            match self.pool.vms.get(vm).filter(|known| known.host == host).map(|known| known.state)
            {
                None => self.send(host, HostOrder::Destroy(*vm)),
                // The answer has the VM's true size, which may have been lost with the link.
                Some(VmState::Pooled(wanted)) => {
                    let tier = tier.map_or(wanted, |actual| actual.max(wanted));
                    self.set_vm_state(*vm, VmState::Pooled(tier));
                    self.send(host, HostOrder::Shelve { vm: *vm, tier });
                }
                Some(_) => {}
            }
        }
        // The pool outlasts a hypervisor that is down.
        let sees_pool = self.cluster.host(host).has_hypervisor();
        let is_lost = |vm: &&Vm| {
            let obtaining = self.node_of(vm).filter(|node| node.is_being_obtained());
            match reported.iter().find(|(id, _)| *id == vm.id) {
                None if vm.is_idle() => sees_pool,
                // The order to create the VM may not have reached the host.
                None => obtaining.is_none_or(|node| !node.has_new_vm()),
                // Its job has gone on since the backup from which our record comes.
                Some((_, Some(_))) => vm.tier().is_none() && obtaining.is_none(),
                Some((_, None)) => false,
            }
        };
        for vm in self.vms_on(host).filter(is_lost).map(|vm| vm.id).collect::<Vec<_>>() {
            self.vm_gone(vm, &VmLoss::Failed("its host no longer has it".into()));
            if reported.iter().any(|(id, _)| *id == vm) {
                self.send(host, HostOrder::Destroy(vm));
            }
        }
        self.trim_pool(host);
    }

    fn node_of(&self, vm: &Vm) -> Option<&Node> {
        vm.node().and_then(|id| self.allocation(id.attempt)?.nodes.get(id.rank as usize))
    }

    fn repeat_orders(&mut self, alloc: &Allocation, host: HostId) {
        if alloc.is_at(ReleaseStage::Dismissing) {
            return self.send_dismiss(alloc, host);
        }
        let position = self.cluster.host(host).keepers.get(&alloc.id);
        let share = position.and_then(|position| *alloc.shares.get(*position as usize)?);
        for rank in share.iter().flat_map(|share| share.ranks()) {
            self.send_order(alloc, rank);
        }
    }

    pub(crate) fn repeat_calls_soon(&mut self, id: AllocationId) {
        self.timers.set_by(Timer::CallRetry(id), self.now + RETRY_INTERVAL);
    }

    /// Makes the calls to the scheduler that the allocation's state depends on.
    pub(crate) fn repeat_calls(&mut self, alloc: &Allocation) {
        match alloc.state {
            AllocationState::Launching if alloc.enrolled => {
                self.call(SchedulerCall::SubmitInner(alloc.id))
            }
            AllocationState::Releasing { stage: ReleaseStage::Unregistering, .. } => {
                let vms = alloc.nodes.iter().filter_map(|node| node.vm).collect();
                self.call(SchedulerCall::Unregister { allocation: Some(alloc.id), vms });
            }
            _ => self.trim_placeholder(alloc),
        }
    }

    /// The allocation's record comes from a backup, and the site has gone on since.
    pub(crate) fn doubt(&mut self, alloc: &mut Allocation) {
        let is_releasing = alloc.ending().is_some();
        let is_over =
            is_releasing && alloc.launched && !alloc.demand.rerunnable && alloc.saves.is_none();
        // Only the scheduler starts an adopted job again.
        alloc.in_doubt |= !is_over && alloc.adopted.is_none();
        if let Some(saves) = alloc.saves.as_mut().filter(|_| alloc.adopted.is_some()) {
            saves.is_outdated = saves.is_complete();
        }
        // A VM that was on its way to the pool may be another owner's by now.
        for rank in alloc.ranks().filter(|_| is_releasing) {
            if alloc.place(rank).vm.is_some() {
                self.lose_node(alloc, rank);
            }
        }
        // If the submission went unanswered, the job may have run in a later placeholder.
        if alloc.placeholder.id.is_none() && !alloc.had_hosts() && !alloc.demand.rerunnable {
            self.end(alloc, Ending::Withdrawn);
        }
    }

    /// Rebuilds all that is derived from a stored allocation. It counts as damaged if a VM's record is.
    pub(crate) fn resume(&mut self, mut alloc: Box<Allocation>) {
        let in_use = alloc.nodes.iter().filter(|node| node.step != Step::Released);
        if in_use.filter_map(|node| node.vm).any(|vm| self.vm(vm).is_none()) {
            return;
        }
        self.share_needs(Arc::make_mut(&mut alloc.demand));
        if alloc.placeholder.submission == SubmitState::Sent {
            alloc.placeholder.submission = SubmitState::Settled(self.now + LATE_SUBMISSION);
        }
        if alloc.is_pending() {
            self.usage.count_queued(&alloc.demand.needs.stack, 1);
        }
        for (position, share) in (0..).zip(&alloc.shares) {
            if let Some(share) = share.filter(|share| share.kept) {
                self.book(&alloc, position, &share);
            }
        }
        for (rank, node) in (0..).zip(&alloc.nodes) {
            match &node.step {
                Step::Installing(order) if order.method == InstallMethod::BuildAndKeep => {
                    self.builds.builders.insert(order.build.clone(), alloc.place(rank));
                }
                Step::Fetching(_) => {
                    if let Some(key) = alloc.image_key() {
                        self.own_images.fetchers.entry(key).or_default().push(alloc.place(rank));
                    }
                }
                Step::Blocked => self.woken.push_back(alloc.id.node(rank)),
                _ => {}
            }
        }
        if alloc.placeholder.end.is_some() {
            self.timers.set(Timer::Lease(alloc.id), self.now + self.config.lease);
        }
        self.repeat_calls(&alloc);
        // Its hosts may have saved it long before its time was up.
        self.limit_total_time(&alloc, self.now + self.config.lease);
        if alloc.is_pending() && alloc.had_hosts() && alloc.saves.is_some() {
            self.timers.set(Timer::StartSaved(alloc.id), self.now);
        }
        self.set_deadline(&alloc);
        self.add(alloc);
    }
}
