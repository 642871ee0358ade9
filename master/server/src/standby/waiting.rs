//! What a master does until it is the active one.

use std::collections::HashMap;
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
use topcluster_protocol::tls::{Credential, is_of_standby};
use topcluster_protocol::{link, next_connection};
use tracing::{info, warn};

use super::forwarding::Caller;
use super::lease::{Lease, Watch, is_shared};
use super::note::Note;
use super::stores;
use super::term::Term;
use crate::api::{self, Peer};
use crate::config::Config;
use crate::seal;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// A host that has no master calls every second.
const CALLING_FOR: Duration = Duration::from_millis(2500);
const GREETING_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StandbyError {
    #[error("a master without `masters` is using {}; restart that one with the key first", .0.display())]
    InUse(PathBuf),
    #[error("cannot take over the store in {}: {cause}", path.display())]
    Store { path: PathBuf, cause: io::Error },
    #[error("a task of the standby failed: {0}")]
    Task(#[from] JoinError),
}

/// When each host last called.
type Calls = watch::Sender<HashMap<IpAddr, Instant>>;

/// Until it is dropped, it passes users' connections on to the active master.
pub(crate) struct Standby {
    store: PathBuf,
    name: String,
    term: watch::Sender<u64>,
    calls: Calls,
    problem: watch::Sender<Option<String>>,
    forwarding: JoinSet<()>,
    waiting: JoinSet<()>,
}

impl Standby {
    pub(crate) fn new(store: PathBuf) -> Result<Self, StandbyError> {
        let share = || {
            std::fs::create_dir_all(&store)?;
            // The other master may be doing the same.
            stores::share(&store).or_else(|error| is_shared(&store).then_some(true).ok_or(error))
        };
        if !is_shared(&store) && !share().map_err(at(&store))? {
            return Err(StandbyError::InUse(store));
        }
        let (term, calls, problem, forwarding, waiting) = Default::default();
        Ok(Self { store, name: this_machine().name, term, calls, problem, forwarding, waiting })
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
        self.waiting.spawn(keep_checking(caller, config.staging_key(), self.problem.clone()));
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
            let taken = spawn_blocking(move || seen.take(&store, &name)).await??;
            return Ok(taken.map(|lease| (lease, asked)).ok_or(None));
        }
        self.calls.send_modify(|calls| calls.retain(|_, at| at.elapsed() < CALLING_FOR));
        let note = Note {
            standby: topcluster_api::Standby { name, problem: self.problem.borrow().clone() },
            callers: self.calls.borrow().len(),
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
    calls.send_modify(|calls| _ = calls.insert(host, Instant::now()));
    let mut link = link::<_, HostToMaster, MasterToHost>(stream);
    // A host whose hello is refused would not call again for half a minute.
    if let Some(Ok(HostToMaster::Enquire)) = link.next().await {
        let _ = link.send(MasterToHost::Refused { reason: "it is the standby".into() }).await;
    }
}

/// Finds out now what would otherwise show only after a take-over.
async fn keep_checking(caller: Caller, key: PathBuf, problem: watch::Sender<Option<String>>) {
    loop {
        let found = match caller.staging_key().await {
            Ok(text) => seal::adopt(&key, &text).err().map(|error| error.to_string()),
            Err(_) => Some(format!(
                "no active master answers it at {}, under its `agents.credential`",
                caller.masters.join(" or ")
            )),
        };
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
