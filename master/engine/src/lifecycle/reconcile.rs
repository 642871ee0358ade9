//! Correcting our records from what hosts and the scheduler report, and repeating open orders.
//! This is the only recovery path: after a restart, every host simply connects anew.

use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::{Tier, VmId};

use super::hold::LATE_SUBMISSION;
use crate::cache::Shelf;
use crate::job::{Step, Submission};
use crate::timers::Timer;
use crate::{
    Action, Engine, HostArrival, HostId, InstallMethod, Job, Listing, Name, Obtained, Phase, Queue,
    RecordKey, Vm, VmLoss, VmState,
};

/// Hosts come and go in waves, and what waits for them is looked at once for a whole wave.
const SITE_SETTLING: Duration = Duration::from_secs(3);

impl Engine {
    pub(crate) fn site_listed(&mut self, hosts: Vec<(HostId, Listing)>, queues: Vec<Queue>) {
        let queues_changed = self.site.queues != queues;
        if queues_changed {
            self.site.queues = queues;
            self.changed(RecordKey::Totals);
        }
        let mut listed: FxHashMap<_, _> = hosts.into_iter().collect();
        for id in self.site.hosts().map(|(id, _)| id).collect::<Vec<_>>() {
            let listing = listed.remove(&id);
            if queues_changed || self.site.host(id).listing != listing {
                self.site.host_mut(id).listing = listing;
                self.host_changed(id);
            }
        }
    }

    pub(super) fn host_changed(&mut self, host: HostId) {
        self.site.host_changed(host);
        self.changed(RecordKey::Host(host));
        self.timers.set_by(Timer::SiteChanged, self.now + SITE_SETTLING);
    }

    pub(crate) fn site_settled(&mut self) {
        self.backlog.retry_short_of_hosts();
        self.revise_holds(usize::MAX);
        self.woken.extend(self.builds.waiting_for.drain().flat_map(|(_, waiters)| waiters));
    }

    /// Its jobs may well be running still. If they are not, the scheduler ends their holds.
    pub(crate) fn host_disconnected(&mut self, host: HostId) {
        self.site.host_mut(host).connected = false;
        self.host_changed(host);
        for id in self.site.host(host).jobs().collect::<Vec<_>>() {
            self.with_job(id, |engine, job| engine.set_deadline(job));
        }
    }

    pub(crate) fn host_connected(&mut self, arrival: HostArrival) {
        let HostArrival { host, facts, installed, vms, keepers } = arrival;
        let record = self.site.host_mut(host);
        let is_new_link = !record.connected;
        if is_new_link || record.facts.as_ref() != Some(&facts) {
            (record.connected, record.facts) = (true, Some(facts));
            self.host_changed(host);
        }
        self.reconcile_apps(host, &installed, is_new_link);
        for id in self.site.host(host).jobs().collect::<Vec<_>>() {
            self.with_job(id, |engine, job| {
                if keepers.iter().all(|keeper| keeper.attempt != job.attempt.id) {
                    engine.keeper_left(job, host);
                }
            });
        }
        self.reconcile_vms(host, &vms);
        for id in self.site.host(host).jobs().collect::<Vec<_>>() {
            self.with_job(id, |engine, job| engine.repeat_orders(job, host));
        }
        for keeper in keepers {
            self.keeper_arrived(host, keeper);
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
        let jobs = self.site.host(host).jobs().filter_map(|id| self.jobs.get(&id));
        jobs.flat_map(|job| &job.attempt.nodes).any(|node| {
            let evicts =
                matches!(&node.step, Step::Installing(order) if order.evict.contains(digest));
            evicts && node.host == host && node.vm.is_none()
        })
    }

    fn reconcile_vms(&mut self, host: HostId, reported: &[(VmId, Option<Tier>)]) {
        for (vm, tier) in reported {
            match self.pool.vms.get(vm).filter(|known| known.host == host).map(|known| known.state)
            {
                None => self.act(Action::Destroy { host, vm: *vm }),
                // The answer has its true size, which may have been lost with the link.
                Some(VmState::Pooled(wanted)) => {
                    let tier = tier.map_or(wanted, |actual| actual.max(wanted));
                    self.set_vm_state(*vm, VmState::Pooled(tier));
                    self.act(Action::Shelve { host, vm: *vm, tier });
                }
                Some(_) => {}
            }
        }
        // The pool outlasts a hypervisor that is down.
        let sees_pool = self.site.host(host).has_hypervisor();
        let is_lost = |vm: &&Vm| {
            let is_due = if vm.is_idle() { sees_pool } else { !self.is_unborn(vm) };
            is_due && reported.iter().all(|(id, _)| *id != vm.id)
        };
        for vm in self.vms_on(host).filter(is_lost).map(|vm| vm.id).collect::<Vec<_>>() {
            self.vm_gone(vm, VmLoss::Other("its host no longer has it".into()));
        }
        self.trim_pool(host);
    }

    /// The order to create it may not have reached the host.
    fn is_unborn(&self, vm: &Vm) -> bool {
        let node =
            vm.node().and_then(|id| self.job_at(id.attempt)?.attempt.nodes.get(id.rank as usize));
        node.is_some_and(|node| {
            node.step == Step::Obtaining && node.obtained == Some(Obtained::Cold)
        })
    }

    fn repeat_orders(&mut self, job: &Job, host: HostId) {
        if job.attempt.phase == Phase::Dismissing {
            return self.send_dismiss(job, host);
        }
        let position = self.site.host(host).keepers.get(&job.id);
        let share = position.and_then(|position| *job.attempt.shares.get(*position as usize)?);
        for rank in share.iter().flat_map(|share| share.ranks()) {
            self.send_order(job, rank);
        }
    }

    /// Rebuilds what is derived from a stored job, and repeats what it asked of the scheduler.
    pub(crate) fn resume_job(&mut self, mut job: Box<Job>) {
        job.demand.needs = self.site.eligibility(&job.demand).needs.clone();
        if job.attempt.hold.submission == Submission::Sent {
            job.attempt.hold.submission = Submission::Settled(self.now + LATE_SUBMISSION);
        }
        let attempt = &job.attempt;
        if attempt.phase <= Phase::Holding {
            self.usage.count_queued(&job.demand.needs.stack, 1);
        }
        if attempt.phase > Phase::Waiting {
            self.watch_hold(&job);
            self.trim_hold(&job);
        }
        match attempt.phase {
            Phase::Waiting => self.backlog.add(&job),
            Phase::Launching if attempt.enrolled => {
                self.act(Action::SubmitInner { attempt: attempt.id });
            }
            Phase::Unregistering => self.send_unregister(&job),
            _ => {}
        }
        for (position, share) in (0..).zip(&attempt.shares) {
            if let Some(share) = share.filter(|share| share.kept) {
                self.book(&job, position, &share);
            }
        }
        for (rank, node) in (0..).zip(&attempt.nodes) {
            match &node.step {
                Step::Installing(order) if order.method == InstallMethod::BuildAndKeep => {
                    self.builds.builders.insert(order.build.clone(), attempt.place(rank));
                }
                Step::Blocked => self.woken.push_back(attempt.id.node(rank)),
                _ => {}
            }
        }
        if attempt.hold.end.is_some() {
            self.timers.set(Timer::Lease(job.id), self.now + self.config.lease);
        }
        self.set_deadline(&job);
        self.jobs.insert(job.id, job);
    }
}
