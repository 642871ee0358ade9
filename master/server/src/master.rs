//! Puts the master's parts together, and runs them until one fails or it is told to stop.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinError, JoinSet};
use topcluster_protocol::tls::{Credential, CredentialError};
use topcluster_relay::{RelayError, this_machine};
use topcluster_schedulers::{Local, Pbs, PbsSettings, Scheduler, Slurm, SlurmSettings};
use tracing::info;

use crate::applications::Packages;
use crate::config::{Config, SchedulerKind};
use crate::logs::Logs;
use crate::scheduling::Scheduling;
use crate::state::{State, StateHandle, keep_forgetting, keep_services};
use crate::store::{Store, StoreError};
use crate::terminals::Terminals;
use crate::watchers::Watchers;
use crate::{api, hosts};

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot use {}: {cause}", path.display())]
    Path { path: PathBuf, cause: io::Error },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("`[scheduler]` must list at least one of Slurm's `partitions` or PBS's `queues`")]
    NoPartitions,
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error(transparent)]
    Certificate(#[from] api::tls::CertificateError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Relay(#[from] RelayError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a task of the master failed: {0}")]
    Task(#[from] JoinError),
}

/// Whom a master serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Site,
    /// Only the user who started it, root too, for one run; nothing it stores matters afterwards.
    Embedded,
}

/// What the API's handlers and the hosts' tasks share.
#[derive(Clone)]
pub(crate) struct Master {
    pub(crate) role: Role,
    pub(crate) config: Arc<Config>,
    pub(crate) state: StateHandle,
    pub(crate) scheduler: Arc<dyn Scheduler>,
    pub(crate) logs: Logs,
    pub(crate) totals: crate::files::Totals,
    pub(crate) packages: Packages,
    pub(crate) terminals: Terminals,
    pub(crate) watchers: Watchers,
    pub(crate) pace: api::Pace,
    /// Changes whenever a token is revoked.
    pub(crate) revocations: tokio::sync::watch::Sender<()>,
}

impl Master {
    /// Holds up no decision, however long it takes.
    pub(crate) async fn read_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> io::Result<T> {
        let store = self.state.ask(|state| state.store.reader()).await.map_err(io::Error::other)?;
        tokio::task::spawn_blocking(move || read(&store)).await?.map_err(io::Error::other)
    }
}

pub(crate) type Tasks = JoinSet<Result<(), ServeError>>;

/// Serves until SIGTERM or SIGINT. Jobs carry on without a master, so it may stop at any moment.
pub async fn serve(config: Config) -> Result<(), ServeError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let keeper_program = vec![config.agents.node_agent.clone()];
    let (master, mut tasks) = start(config, Role::Site, keeper_program)?;
    let tunnel = master.config.tunnel_socket();
    let tunnel = listen(&tunnel).map_err(at(&tunnel))?;
    tasks.spawn(forever(api::serve_socket(api::routes(master.clone()), tunnel, api::Peer::Tunnel)));
    if let Some(address) = master.config.agents.listen {
        let path = &master.config.agents.credential;
        if !path.exists() {
            Credential::create(path)?;
            info!("created {}; copy it to every host", path.display());
        }
        let credential = Credential::load(path)?;
        tasks.spawn(forever(hosts::accept(master.clone(), bind(address).await?, credential)));
    }
    if let Some(address) = master.config.api.listen {
        let tls = api::tls::acceptor(&master.config.api, address.ip())?;
        let routes = api::routes(master.clone());
        tasks.spawn(forever(api::serve_network(routes, bind(address).await?, tls)));
    }
    tasks.spawn(crate::survey::keep_up(master.clone()));
    let sample = crate::history::keep_sampling(master.clone());
    tasks.spawn(async { Ok(sample.await?) });
    info!("serving on {}", master.config.socket.display());
    tokio::select! {
        Some(end) = tasks.join_next() => end?,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

pub(crate) fn start(
    config: Config,
    role: Role,
    keeper_program: Vec<String>,
) -> Result<(Master, Tasks), ServeError> {
    let config = Arc::new(config);
    let durable = role == Role::Site;
    let scheduler = scheduler(&config)?;
    let state_dir = &config.state_dir;
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir).map_err(at(state_dir))?;
    // The store's lock comes first, so that a second master leaves the first one's socket alone.
    let store = Store::open(&state_dir.join("store"), durable)?;
    let listener = listen(&config.socket).map_err(at(&config.socket))?;
    let engine_config = topcluster_engine::Config {
        registers_guests: scheduler.registers_guests(),
        keeps_builds: durable,
        ..config.for_engine()
    };
    let state = State::restore(config.clone(), engine_config, keeper_program, store)?;
    let (handle, inbox) = StateHandle::new();
    let (scheduling, scheduler_work) = Scheduling::new(scheduler.clone(), handle.clone());
    let max_bytes = config.jobs.max_log_mib.saturating_mul(1 << 20);
    let master = Master {
        role,
        logs: Logs {
            max_bytes,
            durable,
            shares: durable.then(Default::default),
            ..Logs::under(state_dir)
        },
        totals: Default::default(),
        packages: Packages::new(config.clone()),
        config,
        state: handle,
        scheduler,
        terminals: Terminals::default(),
        watchers: Watchers::default(),
        pace: api::Pace::default(),
        revocations: Default::default(),
    };
    let drive = state.drive(inbox, scheduling, master.watchers.clone());
    let mut tasks = Tasks::new();
    tasks.spawn(async { Ok(drive.await?) });
    tasks.spawn(forever(api::serve_socket(
        api::routes(master.clone()),
        listener,
        api::Peer::Local,
    )));
    tasks.spawn(crate::files::keep_pruning(master.clone()).map(Ok));
    let forget = keep_forgetting(master.clone());
    tasks.spawn(async { Ok(forget.await?) });
    let services = keep_services(master.state.clone());
    tasks.spawn(async { Ok(services.await?) });
    tasks.spawn(forever(scheduler_work));
    Ok((master, tasks))
}

pub(crate) fn scheduler(config: &Config) -> Result<Arc<dyn Scheduler>, ServeError> {
    let given = config.scheduler.clone();
    match given.kind {
        SchedulerKind::Local => Ok(Arc::new(Local::new(this_machine().name))),
        _ if given.partitions.is_empty() => Err(ServeError::NoPartitions),
        SchedulerKind::Pbs => Ok(Arc::new(Pbs::new(PbsSettings {
            host_set_resource: given.host_set_resource,
            register_guests: given.register_guests,
            requeue_at_head: given.requeue_at_head,
            ..PbsSettings::new(config.name.0.clone(), given.partitions)
        }))),
        SchedulerKind::Slurm => {
            let site = config.name.0.clone();
            let mut settings = SlurmSettings::new(site, given.partitions, given.virtual_partition);
            settings.guest_account = given.guest_account;
            settings.munge_key = given.munge_key.unwrap_or(settings.munge_key);
            settings.requeue_at_head = given.requeue_at_head;
            Ok(Arc::new(Slurm::new(settings)))
        }
    }
}

async fn forever(work: impl Future<Output = ()>) -> Result<(), ServeError> {
    work.await;
    Ok(())
}

async fn bind(address: SocketAddr) -> Result<TcpListener, ServeError> {
    TcpListener::bind(address).await.map_err(|cause| ServeError::Listen { address, cause })
}

/// Anyone may connect, and is then known by the kernel's word or by a token.
fn listen(path: &Path) -> io::Result<UnixListener> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let _ = std::fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    std::fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ServeError {
    |cause| ServeError::Path { path: path.into(), cause }
}
