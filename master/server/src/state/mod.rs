//! The master's state, and the one task that changes it.
//!
//! ```text
//! take all waiting messages -> feed the engine -> commit once -> act and reply -> repeat
//! ```
//!
//! Nothing leaves this task before the state that led to it is durable, so after a crash the
//! store is never behind what a user, a host or the scheduler was told.

mod actions;
mod barriers;
mod driver;
mod from_hosts;
mod from_scheduler;
mod gates;
mod jobs;
mod launch;
mod listing;
mod locality;
mod node_orders;
mod order_error;
mod passwords;
mod record_sizes;
mod retention;
mod services;
mod status;
mod sweeps;
mod tallies;
mod tokens;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use driver::{StateHandle, Stopped};
pub(crate) use from_hosts::HostLink;
pub(crate) use retention::{Receipt, keep_forgetting};
pub(crate) use services::{ServiceKey, keep_services};
pub(crate) use tallies::Tallies;
use topcluster_engine::{Engine, Event, HostId, Name, Time};
use topcluster_model::{JobId, VmId};
use topcluster_protocol::host::MasterToHost;

use crate::applications::Repository;
use crate::backup::RESTORED;
use crate::config::Config;
use crate::scheduling::Task;
use crate::seal::Seal;
use crate::secret::SiteSecret;
use crate::store::{Store, StoreError, Table};

const IDS_SKIPPED_AFTER_RESTORE: u64 = 10_000_000;
/// In [`Table::Meta`].
const REQUEUES_BY_DEFAULT: &str = "requeues-by-default";

pub(crate) struct State {
    pub(crate) config: Arc<Config>,
    pub(crate) engine: Engine,
    pub(crate) store: Store,
    pub(crate) repository: Repository,
    pub(crate) survey: crate::survey::Survey,
    pub(crate) tallies: Tallies,
    /// As the scheduler last said of scripts.
    pub(crate) requeues_by_default: bool,
    /// How a placeholder starts the node agent.
    keeper_program: Vec<String>,
    secret: SiteSecret,
    seal: Seal,
    links: HashMap<HostId, HostLink>,
    barriers: barriers::Barriers,
    /// VMs that were told to join the scheduler and have not been shelved since.
    enrolled: HashSet<VmId>,
    sweeps: sweeps::Sweeps,
    gates: gates::Gates,
    services: services::Services,
    /// Of each owner's jobs that have not ended.
    open_counts: HashMap<Name, usize>,
    /// Jobs that have changed for their followers, besides those that the engine names.
    touched: Vec<JobId>,
    effects: Vec<Effect>,
}

/// Something to do once the current changes are durable.
enum Effect {
    ToHost(HostId, Box<MasterToHost>),
    Scheduler(Task),
    /// Whoever follows one of these jobs.
    Wake(std::ops::Range<JobId>),
    Run(Box<dyn FnOnce() + Send>),
}

pub(crate) fn now() -> Time {
    Time::after_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

impl State {
    pub(crate) fn restore(
        config: Arc<Config>,
        engine_config: topcluster_engine::Config,
        keeper_program: Vec<String>,
        mut store: Store,
    ) -> Result<Self, StoreError> {
        let mut state = Self {
            sweeps: sweeps::Sweeps::load(&store)?,
            gates: gates::Gates::load(&store)?,
            services: services::Services::load(&store)?,
            engine: Engine::restore(engine_config, now(), store.all(Table::Engine)?),
            repository: Repository::load(&store)?,
            survey: crate::survey::Survey::load(&store)?,
            tallies: Tallies::load(&store)?,
            secret: SiteSecret::load_or_create(&mut store)?,
            seal: Seal::new(config.staging_key()),
            requeues_by_default: store.get(Table::Meta, REQUEUES_BY_DEFAULT)?.unwrap_or(true),
            config,
            store,
            keeper_program,
            links: HashMap::new(),
            barriers: barriers::Barriers::default(),
            enrolled: HashSet::new(),
            open_counts: HashMap::new(),
            touched: Vec::new(),
            effects: Vec::new(),
        };
        state.seal_old_passwords()?;
        for owner in state.open_jobs().map(|job| job.demand.owner.clone()).collect::<Vec<_>>() {
            *state.open_counts.entry(owner).or_default() += 1;
        }
        if state.store.get(Table::Meta, RESTORED)? == Some(true) {
            state.start_from_backup()?;
        }
        Ok(state)
    }

    /// The site went on after the backup: it gave out ids, and may have run the jobs that are open.
    fn start_from_backup(&mut self) -> Result<(), StoreError> {
        self.store.delete(Table::Meta, RESTORED);
        self.engine.reserve_ids(IDS_SKIPPED_AFTER_RESTORE);
        for id in Vec::from_iter(self.engine.jobs().filter(|job| !job.withheld).map(|job| job.id)) {
            self.handle(Event::Restored(id));
        }
        // Which of its members a sweep has run since, no placeholder tells.
        let unsent =
            self.open_jobs().filter(|job| job.withheld || self.engine_job(job.id).is_none());
        for id in Vec::from_iter(unsent.map(|job| job.id)) {
            self.hold_after_restore(id)?;
        }
        Ok(())
    }

    pub(crate) fn handle(&mut self, event: Event) {
        self.engine.handle(now(), event);
    }

    pub(crate) fn vm_name(&self, vm: VmId) -> String {
        vm.name(&self.config.name.0)
    }

    pub(crate) fn send(&mut self, host: HostId, message: MasterToHost) {
        self.effects.push(Effect::ToHost(host, Box::new(message)));
    }

    fn ask_scheduler(&mut self, task: Task) {
        self.effects.push(Effect::Scheduler(task));
    }

    pub(crate) fn after_commit(&mut self, work: impl FnOnce() + Send + 'static) {
        self.effects.push(Effect::Run(Box::new(work)));
    }
}
