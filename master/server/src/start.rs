//! Puts the master's parts together, and runs them until one fails or it is told to stop.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinError, JoinSet};
use topcluster_control::Control;
use topcluster_protocol::tls::{Credential, CredentialError};
use tracing::info;

use crate::archive::Archive;
use crate::clock::now;
use crate::config::Config;
use crate::files::Packages;
use crate::logs::Logs;
use crate::master::{Master, Parts};
use crate::scheduling::{self, NoPartitions, Queues, Worker};
use crate::state::StateTask;
use crate::state_handle::StateHandle;
use crate::store::{Store, StoreError};
use crate::{api, hosts, migration, tasks};

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot use {}: {cause}", path.display())]
    Path { path: PathBuf, cause: io::Error },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    NoPartitions(#[from] NoPartitions),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error(transparent)]
    Certificate(#[from] api::tls::CertificateError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Restore(#[from] topcluster_control::RestoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a task of the master failed: {0}")]
    Task(#[from] JoinError),
}

pub(crate) type Tasks = JoinSet<Result<(), ServeError>>;

/// Serves until SIGTERM or SIGINT. Jobs carry on without a master, so it may stop at any moment.
pub async fn serve(config: Config) -> Result<(), ServeError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let keeper_program = vec![config.agents.node_agent.clone()];
    let (master, mut tasks) = start(config, keeper_program)?;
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
    info!("serving on {}", master.config.socket.display());
    tokio::select! {
        Some(end) = tasks.join_next() => end?,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

pub(crate) fn start(
    config: Config,
    keeper_program: Vec<String>,
) -> Result<(Master, Tasks), ServeError> {
    let (scheduler, config) = (scheduling::driver(&config)?, Arc::new(config));
    let (state_dir, durable) = (&config.state_dir, !config.is_embedded);
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir).map_err(at(state_dir))?;
    // The store's lock comes first, so that a second master leaves the first one's socket alone.
    let archive =
        Arc::new(Archive::new(Store::open(&state_dir.join("store"), durable)?, config.clone()));
    let listener = listen(&config.socket).map_err(at(&config.socket))?;
    let mut core = config.for_control(archive.site_secret()?)?;
    core.engine.registers_guests = scheduler.registers_guests();
    core.engine.forgets_starts_for = scheduler.forgets_starts_for();
    let control = restore(&archive, core)?;
    let (state, inbox) = StateHandle::new();
    let max_bytes = config.jobs.max_log_mib.saturating_mul(1 << 20);
    let master = Master::new(Parts {
        logs: Logs {
            max_bytes,
            durable,
            shares: durable.then(Default::default),
            ..Logs::under(state_dir)
        },
        packages: Packages::new(config.clone()),
        config,
        state,
        archive,
        scheduler,
        links: Default::default(),
        totals: Default::default(),
        terminals: Default::default(),
        watchers: Default::default(),
        rate_limit: Default::default(),
        turns: Default::default(),
        revocations: Default::default(),
    });
    let (queues, mut running) = (Queues::default(), Tasks::new());
    let tasks = tasks::Tasks::new(master.clone());
    let state = StateTask { control, master: master.clone(), scheduler: queues.clone(), tasks };
    running.spawn(async { Ok(state.run(inbox).await?) });
    running.spawn(forever(Worker { master: master.clone(), keeper_program }.serve(queues)));
    running.spawn(forever(api::serve_socket(
        api::routes(master.clone()),
        listener,
        api::Peer::Local,
    )));
    Ok((master, running))
}

fn restore(archive: &Archive, config: topcluster_control::Config) -> Result<Control, ServeError> {
    migration::migrate(&archive.store)?;
    archive.seal_old_passwords()?;
    archive.index_ended()?;
    let control = Control::restore(config, now(), archive.load()?)?;
    control.all_listed().for_each(|job| archive.index.put(&job));
    Ok(control)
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
