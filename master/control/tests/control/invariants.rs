//! What must hold at every moment, across a restart, and once all jobs have ended. The `watcher`
//! checks single effects and orders.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use topcluster_api::JobState as Status;
use topcluster_control::{Command, Entry, Job, JobState, RecordKey};
use topcluster_engine::{Activity, HostId, Vm, VmState};
use topcluster_model::{Condition, Dependency, JobId, Tier};
use topcluster_simulation::Store;

use crate::fixtures::secs;
use crate::harness::{Harness, Ledger};

pub(crate) struct Backup(Store, Ledger);

impl Harness {
    /// Checks each job that has just been given nodes, or been launched.
    pub(crate) fn check_starts(&mut self) {
        let bound = self.engine().allocations().filter(|alloc| alloc.marks.bound.is_some());
        let served =
            bound.filter_map(|it| Some((self.control().job_in(it.id)?.id, it.id, it.launched)));
        for (id, allocation, is_launched) in Vec::from_iter(served) {
            if self.ledger.bound.insert(id, allocation) != Some(allocation) {
                self.flush();
                self.check_may_start(&self.job(id));
            }
            if is_launched
                && !id.is_adopted()
                && self.ledger.launched.insert(id, allocation).is_some_and(|it| it != allocation)
            {
                let job = self.job(id);
                let may = self.ledger.forgiven.remove(&id)
                    || job.demand.rerunnable
                    || job.checkpoints() > 0;
                assert!(may, "job {id} was launched twice");
            }
        }
    }

    fn check_may_start(&self, job: &Job) {
        // A service's nodes were submitted by the master itself.
        let Some(terms) = self.ledger.accepted.get(&job.array.unwrap_or(job.id)) else { return };
        let is_met = |dependency: &Dependency| self.is_met(*dependency, job);
        assert!(!terms.is_held, "job {} started while it was held", job.id);
        assert!(terms.all.iter().all(is_met), "job {} started before {:?}", job.id, terms.all);
        assert!(
            terms.any.is_empty() || terms.any.iter().any(is_met),
            "job {} started early",
            job.id
        );
        assert!(
            terms
                .namesakes
                .iter()
                .all(|it| self.behaviour.ended.contains(it) || self.ledger.rerun.contains(it)),
            "{} is no singleton",
            job.id
        );
        if let Some((array, most)) = job.array.zip(terms.max_running) {
            let summary = self.control().status(&self.entry(array)).sweep.unwrap();
            assert!(summary.running <= most.into(), "array {array} is over its limit");
        }
    }

    /// The indices of every array in these tests count from 1.
    fn is_met(&self, Dependency { job: id, condition }: Dependency, waiter: &Job) -> bool {
        let mut entry = self.entry(id);
        if let (Entry::Array(other), Some(own), Condition::Corresponds) =
            (&entry, waiter.array, condition)
            && waiter.id.0 - own.0 <= other.count
        {
            entry = self.entry(JobId(id.0 + waiter.id.0 - own.0));
        }
        let ended_in = entry.outcome().map(|outcome| outcome.state());
        let has_started =
            |id| self.ledger.bound.contains_key(&id) || self.entry(id).outcome().is_some();
        let was_rerun = self.ledger.rerun.contains(&entry.member_of().unwrap_or(id));
        match (condition, &entry) {
            (Condition::Started | Condition::Ended | Condition::Failed, _) if was_rerun => true,
            (Condition::Started, Entry::Array(array)) => {
                (1..=array.count).all(|it| has_started(JobId(id.0 + it)))
            }
            (Condition::Started, _) => self.ledger.launched.contains_key(&id) || ended_in.is_some(),
            (Condition::Ended, _) => ended_in.is_some(),
            (Condition::Failed, _) => ended_in.is_some_and(|state| state != Status::Completed),
            _ => ended_in == Some(Status::Completed),
        }
    }

    /// VMs run only within what a keeper has, and no saved state runs twice.
    pub(crate) fn check_hosts(&self) {
        for ((job, save, _), stored) in &self.storage {
            assert!(
                stored.runs <= 1 || self.ledger.rewound.contains(job),
                "{job} ran twice from {save}"
            );
        }
        for host in self.hosts.iter().filter(|_| !self.behaviour.has_strays) {
            let bound = || host.guests.values().filter_map(|it| Some((it.node?.attempt, &it.kind)));
            for (id, _) in bound() {
                let kinds = || bound().filter(|(other, _)| *other == id).map(|(_, kind)| kind);
                let keeper = &host.keepers[&id];
                let cores: u32 = kinds().map(|kind| kind.cores).sum();
                assert!(cores <= keeper.told.cores, "{id} is over its cores");
                let placeholder = self.scheduler.placeholders.get(&keeper.mark);
                if let Some((alloc, each)) =
                    self.engine().allocation(id).zip(placeholder.and_then(|it| it.plan.memory_mib))
                {
                    let units = match alloc.demand.memory_per() {
                        _ if alloc.adopted.is_some() => keeper.told.cores,
                        topcluster_model::Per::Node => 1,
                        topcluster_model::Per::Cores(each) => keeper.told.cores / each,
                    };
                    let memory_mib: u64 = kinds().map(|kind| kind.memory_mib).sum();
                    assert!(memory_mib < each * u64::from(units), "{id} is over its memory");
                }
            }
        }
    }

    /// Checks the master's own books, once its effects have been taken.
    pub(crate) fn check_books(&mut self) {
        for id in Vec::from_iter(self.ledger.open.intersection(&self.behaviour.ended).copied()) {
            self.ledger.open.remove(&id);
            self.check_counts(id);
        }
        let (control, engine, config) = (self.control(), self.engine(), self.config());
        let open = self.ledger.open.iter().map(|id| match control.job(*id) {
            Some(job) => job.demand.owner.clone(),
            None => control.find(*id).expect("a job was lost").demand().owner.clone(),
        });
        let alices = open.filter(|owner| &**owner == "alice").count();
        assert!(alices <= config.max_jobs_per_user, "a user is over the limit");
        let requeued = self.scheduler.placeholders.values().filter(|it| it.restarts > 0).count();
        let most = config.engine.max_pending_placeholders * self.behaviour.lanes.len() + requeued;
        assert!(engine.activity().pending_placeholders <= most);
        for (id, host) in (0..).map(HostId).zip(&self.hosts) {
            let is_booked_twice = engine.host(id).allocated_cores > host.cores;
            assert!(!is_booked_twice || self.behaviour.has_strays, "a core is booked twice");
            self.check_budgets(&Vec::from_iter(engine.vms_on(id).filter(|vm| vm.tier().is_some())));
            for node in engine.vms_on(id).filter_map(Vm::node) {
                assert!(engine.allocation(node.attempt).is_some(), "a VM outlived {node}");
            }
        }
    }

    /// Each member of an array that has ended has an outcome, and is counted under it.
    fn check_counts(&self, id: JobId) {
        let entry @ Entry::Array(array) = &self.entry(id) else { return };
        let states =
            (1..=array.count).map(|it| self.entry(JobId(id.0 + it)).outcome().unwrap().state());
        let count = |wanted| states.clone().filter(|state| *state == wanted).count() as u64;
        let summary = self.control().status(entry).sweep.unwrap();
        assert_eq!(
            [
                summary.completed,
                summary.failed,
                summary.cancelled,
                summary.queued + summary.running
            ],
            [Status::Completed, Status::Failed, Status::Cancelled, Status::Queued].map(count),
        );
    }

    fn check_budgets(&self, pool: &[&Vm]) {
        let budget = self.config().engine.pool;
        let paused = pool.iter().filter(|vm| vm.tier() == Some(Tier::Paused));
        assert!(paused.map(|vm| vm.kind.memory_mib).sum::<u64>() <= budget.paused_memory_mib);
        // A VM that is on its way may have been pinned when it set out.
        if pool.iter().all(|vm| vm.node().is_none()) && pool.iter().any(|vm| !vm.pinned) {
            assert!(pool.len() <= budget.max_vms);
            assert!(pool.iter().map(|vm| vm.disk_mib).sum::<u64>() <= budget.disk_mib);
        }
    }

    /// What must be the same after a restart, with the counters behind the values.
    fn snapshot(&self) -> BTreeSet<String> {
        let (control, engine) = (self.control(), self.engine());
        let last = self.ledger.accepted.keys().next_back().map_or(0, |id| id.0 + 20);
        let ids = self.ledger.open.iter().flat_map(|id| id.0..last.min(id.0 + 20)).map(JobId);
        let ids = ids.chain(self.behaviour.adopted.iter().copied());
        let entries = BTreeSet::from_iter(ids).into_iter().filter_map(|id| control.find(id));
        let entries = entries.map(|entry| match entry {
            Entry::Job(job) => {
                let mut record = json!(job);
                // A restart asks for its allocation again, and so gives it the site's present image.
                if matches!(job.state, JobState::Queued) && job.checkpoints() == 0 {
                    record["demand"]["needs"]["baseline"]["image"] = Value::Null;
                }
                record
            }
            Entry::Array(array) => json!(array),
        });
        let allocations = engine.allocations().map(|alloc| {
            let mut record = json!(alloc);
            record["placeholder"]["submission"] = Value::Null;
            json!((record, control.job_in(alloc.id).map(|job| job.id)))
        });
        let vms = engine.vms().map(|vm| json!((vm, format!("{:.6?}", engine.vm_value(vm)))));
        let hosts = engine.hosts().map(|(_, host)| {
            let mut record = json!(host);
            // JSON may change a fraction's last digit.
            for image in record["own_images"].as_array_mut().unwrap() {
                let decayed = &mut image["requests"]["decayed"];
                *decayed = json!(format!("{:.6}", decayed.as_f64().unwrap()));
            }
            json!((record, host.allocated_cores))
        });
        let counts = Activity {
            submissions: 0,
            blocked_nodes: 0,
            deadlines_and_leases: 0,
            ..engine.activity()
        };
        let rest = [
            json!(format!("{counts:?}")),
            json!(control.applications()),
            json!(control.counters().completed),
        ];
        let facts = entries.chain(allocations).chain(vms).chain(hosts).chain(rest);
        facts.chain(engine.builds().map(|it| json!(it))).map(|fact| fact.to_string()).collect()
    }

    /// The master crashes and starts again from its store. No host has reconnected yet.
    pub(crate) fn restart(&mut self) {
        // The driver measures the owners' shares of its disk anew.
        self.tell(Command::ShareChecked { owner: "alice".into(), is_over: false });
        let before = self.snapshot();
        (**self).restart(false).unwrap();
        let differences = &self.snapshot() ^ &before;
        assert!(differences.is_empty(), "a change was not stored: {differences:#?}");
        self.flush();
    }

    pub(crate) fn back_up(&mut self) -> Backup {
        self.flush();
        self.check_books();
        Backup(self.store().clone(), self.ledger.clone())
    }

    /// What was accepted since is forgotten, but not what was launched.
    pub(crate) fn restore(&mut self, Backup(store, ledger): Backup) {
        let mut launched = std::mem::take(&mut self.ledger.launched);
        launched.extend(&ledger.launched);
        let watcher = &mut self.behaviour;
        watcher.ended = store.jobs.keys().chain(store.arrays.keys()).copied().collect();
        watcher.adopted.retain(|id| store.submissions.contains_key(id));
        (watcher.has_strays, watcher.heard, watcher.submitted) =
            (true, Vec::new(), BTreeSet::new());
        let rewound = std::mem::take(&mut self.ledger.rewound);
        self.behaviour.was_restored = true;
        (self.store, self.ledger) = (Some(store), Ledger { launched, rewound, ..ledger });
        (**self).restart(true).unwrap();
        self.connect_all();
        self.wait(secs(60));
        self.behaviour.has_strays = false;
    }

    /// Releases what a restored backup has held, which may then run a second time.
    pub(crate) fn unpause(&mut self) {
        self.forgive_restored();
        self.tell(Command::Unpause);
    }

    pub(crate) fn forgive_restored(&mut self) {
        let is_held = |id: &JobId| {
            let Some(entry) = self.control().find(*id) else { return false };
            let mut own_and_array = entry.member_of().into_iter().chain([*id]);
            own_and_array.any(|id| self.detail(id).contains("restored from a backup"))
        };
        let held = Vec::from_iter(self.ledger.launched.keys().copied().filter(is_held));
        self.ledger.forgiven.extend(held);
    }

    pub(crate) fn resume_all(&mut self, may_rewind: bool) {
        for id in self.checkpointed() {
            _ = self.try_tell(Command::Resume { id, may_rewind });
        }
    }

    fn checkpointed(&self) -> Vec<JobId> {
        let members = |id: &JobId| (id.0..=id.0 + self.ledger.accepted[id].members).map(JobId);
        let all =
            self.ledger.open.iter().flat_map(members).chain(self.behaviour.adopted.iter().copied());
        all.filter(|id| self.control().job(*id).is_some_and(Job::is_checkpointed)).collect()
    }

    /// Lets every job end, and checks that nothing is left but the pool.
    pub(crate) fn drain(&mut self) {
        self.stall(|_| false);
        (self.scheduler.is_busy, self.scheduler.is_down) = (false, false);
        self.connect_all();
        let has_drained = |site: &Self| {
            let mut jobs = site.scheduler.placeholders.values();
            jobs.all(|job| {
                !job.is_own() || job.end().is_some() || job.is_held && site.behaviour.was_restored
            }) && site.ledger.open.is_empty()
                && site.engine().activity().allocations == 0
        };
        // A checkpoint may be beyond use, and then its owner gives up.
        for round in 0.. {
            self.run_until(|site| has_drained(site) || !site.checkpointed().is_empty());
            match self.checkpointed().first() {
                None => break,
                Some(id) if round > 50 => {
                    let id = *id;
                    self.tell(Command::Cancel(id));
                    self.outcome(id);
                }
                Some(_) => self.resume_all(true),
            }
        }
        self.wait(secs(100));
        self.settle();
        assert_eq!(self.engine().activity(), Activity::default());
        assert!(self.behaviour.adopted.is_subset(&self.behaviour.ended), "an adopted job is left");
        assert!(self.storage.is_empty() || self.behaviour.was_restored, "a checkpoint is left");
        let (scheduler, engine) = (&self.scheduler, self.engine());
        let left = scheduler.placeholders.iter().find(|(_, it)| it.end().is_none() && !it.is_own());
        assert_eq!(left.map(|(mark, _)| mark), None, "a placeholder is left");
        assert!(scheduler.guests.is_empty(), "a node record is left");
        assert!(scheduler.inner_jobs.is_empty(), "an inner job is left");
        for (id, agent) in (0..).map(HostId).zip(&self.hosts) {
            assert!(agent.keepers.is_empty() && agent.nodes.is_empty());
            let host = engine.host(id);
            assert_eq!((host.allocated_cores, host.allocations().count()), (0, 0));
            assert!(host.installed.iter().all(|app| agent.apps.contains_key(&app.digest)));
            let known =
                engine.vms_on(id).map(|vm| (vm.id, Some(vm.state), vm.disk_mib, vm.apps.len()));
            let real = agent.guests.iter().map(|(id, guest)| {
                (*id, guest.tier.map(VmState::Pooled), agent.disk_mib(guest), guest.apps.len())
            });
            assert_eq!(
                Vec::from_iter(known),
                Vec::from_iter(real),
                "the pool is not as the master thinks"
            );
        }
        use RecordKey::{Array, ArrayTerms, CancelledMember, Engine, Job, RerunMember, Service};
        let is_open = |key: &&RecordKey| {
            matches!(key, Job(_) | Array(_) | ArrayTerms(_) | CancelledMember(_) | Service(_))
                || matches!(key, RerunMember(_))
                || matches!(key, Engine(topcluster_engine::RecordKey::Allocation(_)))
        };
        assert_eq!(self.store().records.keys().find(is_open), None, "a record is left");
    }
}
