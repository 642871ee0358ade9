//! What a master does until it is the active one.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{SinkExt, StreamExt};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use topcluster_machine::this_machine;
use topcluster_protocol::host::{HostToMaster, MasterToHost};
use topcluster_protocol::tls::{Credential, is_of_standby, key_of};
use topcluster_protocol::{link, next_connection};
use tracing::{info, warn};

use super::forwarding::Caller;
use super::lease::{Lease, Watch, is_shared};
use super::note::Note;
use super::stores;
use super::term::Term;
use crate::api::{self, Peer};
use crate::config::Config;
use crate::{reload, seal};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// A host that has no master calls every second.
const CALLING_FOR: Duration = Duration::from_millis(2500);
const GREETING_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StandbyError {
    #[error("a master without `masters` is using {}; restart that one with the key first", .0.display())]
    InUse(PathBuf),
    #[error("{} is missing. Mount the shared directory, or for a new site make it with `mkdir -p -m 700`", .0.display())]
    Missing(PathBuf),
    #[error("cannot take over the store in {}: {cause}", path.display())]
    Store { path: PathBuf, cause: io::Error },
    #[error("a task of the standby failed: {0}")]
    Task(#[from] JoinError),
}

/// When each host last called, and under which key.
type Calls = watch::Sender<HashMap<IpAddr, (Instant, String)>>;

/// Until it is dropped, it passes users' connections on to the active master.
pub(crate) struct Standby {
    store: PathBuf,
    name: String,
    caller: Option<Caller>,
    term: watch::Sender<u64>,
    calls: Calls,
    problem: watch::Sender<Option<String>>,
    forwarding: JoinSet<()>,
    waiting: JoinSet<()>,
}

impl Standby {
    pub(crate) fn new(store: PathBuf) -> Result<Self, StandbyError> {
        // A master that began an empty store beside the real one would end the site's jobs.
        if !store.is_dir() {
            return Err(StandbyError::Missing(store));
        }
        // The other master may be doing the same.
        let share =
            || stores::share(&store).or_else(|it| is_shared(&store).then_some(true).ok_or(it));
        if !is_shared(&store) && !share().map_err(at(&store))? {
            return Err(StandbyError::InUse(store));
        }
        let (caller, term, calls, problem, forwarding, waiting) = Default::default();
        Ok(Self {
            store,
            name: this_machine().name,
            caller,
            term,
            calls,
            problem,
            forwarding,
            waiting,
        })
    }

    /// The listeners are the agents', the socket and the one for tunnels.
    pub(crate) fn listen(
        &mut self,
        config: &Config,
        credential: Credential,
        (agents, socket, tunnel): (TcpListener, UnixListener, UnixListener),
    ) {
        let (masters, term) = (config.masters.clone(), self.term.subscribe());
        let caller = Caller { masters, credential: credential.clone(), term };
        for (listener, peer) in [(socket, Peer::Local as fn(_) -> _), (tunnel, Peer::Tunnel)] {
            let caller = caller.clone();
            let forward = move |stream, origin| caller.clone().forward(stream, origin);
            self.forwarding.spawn(api::accept_local(listener, peer, forward));
        }
        self.waiting.spawn(count_calls(agents, credential, self.calls.clone()));
        self.waiting.spawn(keep_checking(caller.clone(), config.clone(), self.problem.clone()));
        self.caller = Some(caller);
    }

    /// Returns when this master is the active one, with the agents' port free again.
    pub(crate) async fn take_over(&mut self) -> Result<Arc<Term>, StandbyError> {
        let (mut watch, mut logged) = (Watch::default(), String::new());
        let (lease, asked) = loop {
            let message = match self.try_to_take(&mut watch).await {
                Ok(Ok(taken)) => break taken,
                Ok(Err(Some(holder))) => Some(format!("standing by for {holder}")),
                Ok(Err(None)) => None,
                // The file server may come back, and a restart would not help.
                Err(error) => Some(format!("cannot use {}: {error}", self.store.display())),
            };
            if let Some(message) = message.filter(|message| *message != logged) {
                info!("{message}");
                logged = message;
            }
            sleep(LOOK_INTERVAL).await;
        };
        info!("taking over, in term {}", lease.term);
        self.term.send_replace(lease.term);
        self.waiting.shutdown().await;
        let store = self.store.clone();
        spawn_blocking(move || Term::begin(&store, lease, asked)).await?.map_err(at(&self.store))
    }

    /// Gives the lease with the time before it was taken, or else who has it.
    async fn try_to_take(
        &self,
        watch: &mut Watch,
    ) -> io::Result<Result<(Lease, Instant), Option<String>>> {
        let (store, name) = (self.store.clone(), self.name.clone());
        let looked_in = store.clone();
        let Some(seen) = spawn_blocking(move || Lease::look(&looked_in)).await?? else {
            return Ok(Err(None));
        };
        self.term.send_replace(seen.term);
        let asked = Instant::now();
        if watch.may_take(&seen, &name, asked) {
            if let Some(caller) = &self.caller
                && caller.is_answered().await
            {
                return Err(io::Error::other(
                    "the active master uses another; is it mounted here?",
                ));
            }
            let taken = spawn_blocking(move || seen.take(&store, &name)).await??;
            return Ok(taken.map(|lease| (lease, asked)).ok_or(None));
        }
        self.calls.send_modify(|calls| calls.retain(|_, (at, _)| at.elapsed() < CALLING_FOR));
        let mut callers = BTreeMap::new();
        self.calls
            .borrow()
            .values()
            .for_each(|(_, key)| *callers.entry(key.clone()).or_default() += 1);
        let note = Note {
            standby: topcluster_api::Standby { name, problem: self.problem.borrow().clone() },
            callers,
            written: SystemTime::now(),
        };
        spawn_blocking(move || note.write(&store)).await??;
        Ok(Err(Some(seen.holder)))
    }
}

async fn count_calls(listener: TcpListener, credential: Credential, calls: Calls) {
    loop {
        let (stream, peer) = next_connection(|| listener.accept()).await;
        let turn_away = turn_away(stream, peer.ip(), credential.clone(), calls.clone());
        tokio::spawn(timeout(GREETING_TIME, turn_away));
    }
}

async fn turn_away(stream: TcpStream, host: IpAddr, credential: Credential, calls: Calls) {
    let Ok(stream) = credential.accept(stream).await else { return };
    if is_of_standby(stream.get_ref().1) {
        return;
    }
    calls.send_modify(|calls| _ = calls.insert(host, (Instant::now(), key_of(stream.get_ref().1))));
    let mut link = link::<_, HostToMaster, MasterToHost>(stream);
    // A host whose hello is refused would not call again for half a minute.
    if let Some(Ok(HostToMaster::Enquire)) = link.next().await {
        let _ = link.send(MasterToHost::Refused { reason: "it is the standby".into() }).await;
    }
}

/// Finds out now what would otherwise show only after a take-over.
async fn keep_checking(caller: Caller, config: Config, problem: watch::Sender<Option<String>>) {
    loop {
        let found = match caller.staging_key().await {
            Ok(text) if text.is_empty() => None,
            Ok(text) => seal::adopt(&config.staging_key(), &text).err().map(|it| it.to_string()),
            Err(_) => Some(format!(
                "no active master answers it at {}, under its `agents.credential`",
                caller.masters.join(" or ")
            )),
        };
        let stale = |error| format!("it would take over with an older configuration: {error}");
        let found = found.or_else(|| reload::read_again(&config).err().map(stale));
        if problem.send_replace(found.clone()) != found
            && let Some(found) = found
        {
            warn!("{found}");
        }
        sleep(CHECK_INTERVAL).await;
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> StandbyError {
    |cause| StandbyError::Store { path: path.into(), cause }
}
