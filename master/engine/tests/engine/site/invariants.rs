//! What must hold at every moment, and what must hold once all jobs have ended. A host checks the
//! privacy of VMs and builds itself, as it obeys each order.

use std::collections::BTreeSet;

use serde_json::json;
use topcluster_engine::{Action, Activity, Event, Job, Vm, VmState};
use topcluster_model::{JobId, Shape, Tier};

use super::Site;
use crate::fixtures::secs;

impl Site {
    pub(super) fn check_action(&mut self, action: &Action) {
        match action {
            Action::Concluded(job) => {
                assert!(!self.concluded.contains_key(&job.id), "job {} ended twice", job.id);
                assert!(job.faults.len() - job.requeues <= self.config.max_requeues);
                self.check_nothing_runs(job.id);
            }
            Action::SubmitHold { attempt, .. } => self.check_nothing_runs(attempt.job),
            Action::Launch(place) => {
                let attempt = place.node.attempt;
                let is_rerun =
                    self.launched.insert(attempt.job, attempt).is_some_and(|last| last != attempt);
                assert!(!is_rerun || self.demands[&attempt.job].rerunnable, "{attempt} is a rerun");
            }
            _ => {}
        }
    }

    fn check_nothing_runs(&self, job: JobId) {
        let mut nodes =
            self.hosts.iter().flat_map(|host| host.runners.keys().chain(host.tasks.keys()));
        assert_eq!(nodes.find(|node| node.attempt.job == job), None, "an attempt is still alive");
    }

    /// VMs run only within what a keeper holds.
    pub(super) fn check_hosts(&self) {
        for host in &self.hosts {
            let running = || {
                host.guests.values().filter_map(|guest| Some((guest.node?.attempt, &guest.kind)))
            };
            for (attempt, _) in running() {
                let kinds =
                    || running().filter(|(other, _)| *other == attempt).map(|(_, kind)| kind);
                let cores = host.keepers[&attempt].cores;
                assert!(
                    kinds().map(|kind| kind.cores).sum::<u32>() <= cores,
                    "{attempt} is over its cores"
                );
                let units = match self.demands[&attempt.job].shape {
                    Shape::Nodes { .. } => 1,
                    Shape::Cores(_) => u64::from(cores),
                };
                if let Some(each) =
                    self.scheduler.holds.get(&attempt).and_then(|hold| hold.plan.memory_mib)
                {
                    assert!(
                        kinds().map(|kind| kind.memory_mib).sum::<u64>() < each * units,
                        "{attempt} is over its memory"
                    );
                }
            }
        }
    }

    pub(super) fn check_engine(&self) {
        let activity = self.engine.activity();
        assert_eq!(activity.jobs + self.concluded.len(), self.demands.len(), "a job was lost");
        let lanes: BTreeSet<_> = self.demands.values().map(|demand| &demand.lane).collect();
        let requeued = self.scheduler.holds.values().filter(|hold| hold.restarts > 0).count();
        assert!(activity.pending_holds <= self.config.max_pending_holds * lanes.len() + requeued);
        let vms: Vec<_> = self.engine.vms().collect();
        for agent in &self.hosts {
            assert!(self.engine.host(agent.id).held_cores <= agent.cores, "a core is booked twice");
            let pool = vms.iter().filter(|vm| vm.host == agent.id && vm.tier().is_some());
            self.check_budgets(&pool.copied().collect::<Vec<_>>());
        }
        for node in vms.iter().filter_map(|vm| vm.node()) {
            assert!(self.engine.job_at(node.attempt).is_some(), "a VM outlived {node}");
        }
    }

    fn check_budgets(&self, pool: &[&Vm]) {
        let budget = self.config.pool;
        let paused = pool.iter().filter(|vm| vm.tier() == Some(Tier::Paused));
        assert!(paused.map(|vm| vm.kind.memory_mib).sum::<u64>() <= budget.paused_memory_mib);
        // One that is on its way may have been pinned when it set out.
        if pool.iter().all(|vm| vm.node().is_none()) && pool.iter().any(|vm| !vm.pinned) {
            assert!(pool.len() <= budget.max_vms);
            assert!(pool.iter().map(|vm| vm.disk_mib).sum::<u64>() <= budget.disk_mib);
        }
    }

    /// What must be the same after a restart, with the counters behind the values.
    pub(super) fn snapshot(&mut self) -> BTreeSet<String> {
        // Values depend on the engine's time, which any event sets.
        self.engine.handle(self.now, Event::Cancel(JobId(0)));
        let engine = &self.engine;
        let jobs = self.open_jobs().map(|Job { attempt, faults, .. }| {
            json!((
                attempt.id,
                attempt.phase,
                &attempt.ending,
                &attempt.hold_id,
                &attempt.nodes,
                faults
            ))
        });
        let vms = engine.vms().map(|vm| json!((vm, format!("{:.6?}", engine.vm_value(vm)))));
        let hosts = engine.hosts().map(|(_, host)| json!((host, host.held_cores)));
        let builds = engine.builds().map(|build| json!(build));
        let counts =
            Activity { submissions: 0, blocked_nodes: 0, job_timers: 0, ..engine.activity() };
        let facts = jobs.chain(vms).chain(hosts).chain(builds).map(|fact| fact.to_string());
        facts.chain([format!("{counts:?}")]).collect()
    }

    /// Lets every job end, and checks that nothing is left but the pool.
    pub(crate) fn drain(&mut self) {
        self.stalls = |_| false;
        self.scheduler.is_busy = false;
        self.connect_all();
        self.run_until(|site| site.concluded.len() == site.demands.len());
        self.wait(secs(30));
        self.settle();
        assert_eq!(self.engine.activity(), Activity::default());
        assert!(self.scheduler.holds.values().all(|hold| hold.end.is_some()), "a hold is left");
        assert!(self.scheduler.virtual_nodes.is_empty(), "a node record is left");
        assert!(self.scheduler.inner_jobs.is_empty(), "an inner job is left");
        for agent in &self.hosts {
            assert!(agent.keepers.is_empty() && agent.tasks.is_empty() && agent.runners.is_empty());
            let host = self.engine.host(agent.id);
            assert_eq!((host.held_cores, host.jobs().count()), (0, 0));
            assert!(host.installed.iter().all(|app| agent.apps.contains_key(&app.digest)));
            let known = self.engine.vms().filter(|vm| vm.host == agent.id);
            let known: Vec<_> =
                known.map(|vm| (vm.id, Some(vm.state), vm.disk_mib, vm.apps.len())).collect();
            let real = agent.guests.iter().map(|(id, guest)| {
                (*id, guest.tier.map(VmState::Pooled), guest.disk_mib(), guest.apps.len())
            });
            assert_eq!(known, real.collect::<Vec<_>>(), "the pool is not as the engine thinks");
        }
    }
}
