//! What the API's handlers and the other tasks share, and how they find jobs.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use topcluster_control::{Control, Entry};
use topcluster_model::JobId;
use topcluster_protocol::tls::Credential;
use topcluster_schedulers::Scheduler;

use crate::archive::Archive;
use crate::certificate::Certificate;
use crate::config::Config;
use crate::error::MasterError;
use crate::files::{Packages, Totals};
use crate::keys_in_use::KeysInUse;
use crate::links::Links;
use crate::logs::Logs;
use crate::rate_limit::RateLimit;
use crate::standby::term::Term;
use crate::state_handle::StateHandle;
use crate::store::StoreError;
use crate::terminals::Terminals;
use crate::turns::Turns;
use crate::watchers::Watchers;

/// Each layer of each request clones this.
#[derive(Clone)]
pub(crate) struct Master(Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) settings: watch::Sender<Settings>,
    pub(crate) reloading: Mutex<()>,
    pub(crate) state: StateHandle,
    pub(crate) archive: Arc<Archive>,
    pub(crate) credential: Option<Credential>,
    pub(crate) keys_in_use: KeysInUse,
    pub(crate) certificate: Option<Arc<Certificate>>,
    /// Absent at a site with one master.
    pub(crate) term: Option<Arc<Term>>,
    pub(crate) links: Links,
    pub(crate) logs: Logs,
    pub(crate) totals: Totals,
    pub(crate) packages: Packages,
    pub(crate) terminals: Terminals,
    pub(crate) watchers: Watchers,
    pub(crate) rate_limit: RateLimit,
    pub(crate) turns: Turns,
    /// Changes whenever a token is revoked.
    pub(crate) revocations: watch::Sender<()>,
}

/// What a reload replaces.
pub(crate) struct Settings {
    pub(crate) config: Arc<Config>,
    pub(crate) scheduler: Arc<dyn Scheduler>,
}

impl Deref for Master {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Master {
    pub(crate) fn new(parts: Parts) -> Self {
        Self(Arc::new(parts))
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.settings.borrow().config.clone()
    }

    pub(crate) fn scheduler(&self) -> Arc<dyn Scheduler> {
        self.check_term();
        self.settings.borrow().scheduler.clone()
    }

    /// Returns only if this master may still act.
    pub(crate) fn check_term(&self) {
        self.term.iter().for_each(|term| term.check());
    }

    /// Reads or writes the store on a thread that may block.
    pub(crate) async fn stored<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Archive) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, MasterError> {
        let archive = self.archive.clone();
        Ok(tokio::task::spawn_blocking(move || work(&archive)).await??)
    }

    /// Finds a job or an array, whether it is open or has ended.
    pub(crate) async fn entry(&self, id: JobId) -> Result<Option<Entry>, MasterError> {
        let find = move |control: &Control| control.find(id);
        if let Some(open) = self.state.read(find).await? {
            return Ok(Some(open));
        }
        match self.stored(move |archive| archive.entry(id)).await? {
            // A rerun may have taken it out of the archive meanwhile.
            None => self.state.read(find).await,
            ended => Ok(ended),
        }
    }

    /// Gives each of these jobs that is on record to `view`, and keeps their order.
    pub(crate) async fn view<T: Send + 'static>(
        &self,
        ids: Vec<JobId>,
        view: fn(&Control, &Entry) -> T,
    ) -> Result<Vec<Option<T>>, MasterError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let archive = self.archive.clone();
        let find = move |control: &Control, id| {
            let view = |entry: &Entry| view(control, entry);
            control.find(id).as_ref().map(view).or_else(|| archive.cache.view(id, view)).ok_or(id)
        };
        let open = self
            .state
            .read(move |control| Vec::from_iter(ids.into_iter().map(|id| find(control, id))));
        let open = open.await?;
        let missing = Vec::from_iter(open.iter().filter_map(|found| found.as_ref().err().copied()));
        let mut ended = Vec::new().into_iter();
        if !missing.is_empty() {
            let entries = self.stored(|archive| {
                missing
                    .into_iter()
                    .map(|id| Ok((id, archive.cache.fill(id, || archive.entry(id))?)))
                    .collect()
            });
            let entries: Vec<(JobId, Option<Entry>)> = entries.await?;
            let views = move |control: &Control| {
                // A rerun may have taken one out of the archive meanwhile.
                let found = entries.into_iter().map(|(id, it)| it.or_else(|| control.find(id)));
                Vec::from_iter(found.map(|it| Some(view(control, &it?))))
            };
            ended = self.state.peek(views).await?.into_iter();
        }
        Ok(open.into_iter().map(|found| found.ok().or_else(|| ended.next()?)).collect())
    }
}
