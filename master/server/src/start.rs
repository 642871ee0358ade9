//! Puts the master's parts together.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::{TcpListener, UnixListener};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use topcluster_control::Control;
use topcluster_protocol::tls::{Credential, CredentialError};

use crate::archive::Archive;
use crate::certificate::Certificate;
use crate::clock::now;
use crate::config::{Config, NoStandby};
use crate::files::Packages;
use crate::keys_in_use::KeysInUse;
use crate::logs::Logs;
use crate::master::{Master, Parts, Settings};
use crate::scheduling::{self, NoPartitions, Queues, Worker};
use crate::standby::{StandbyError, term::Term};
use crate::state::StateTask;
use crate::state_handle::StateHandle;
use crate::store::{Store, StoreError};
use crate::{api, migration, tasks};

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
    #[error("this site has its credential already: copy {} from the other master", .0.display())]
    NoCredential(PathBuf),
    #[error(transparent)]
    NoStandby(#[from] NoStandby),
    #[error(transparent)]
    Standby(#[from] StandbyError),
    #[error(transparent)]
    Certificate(#[from] crate::certificate::CertificateError),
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

/// By what hosts, users and the other master know this one. `run` has none of it.
#[derive(Default)]
pub(crate) struct Identity {
    pub(crate) credential: Option<Credential>,
    pub(crate) certificate: Option<Arc<Certificate>>,
    pub(crate) term: Option<Arc<Term>>,
}

pub(crate) fn start(
    config: Config,
    keeper_program: Vec<String>,
    Identity { credential, certificate, term }: Identity,
) -> Result<(Master, Tasks), ServeError> {
    let (scheduler, config) = (scheduling::driver(&config)?, Arc::new(config));
    let (state_dir, durable) = (&config.state_dir, !config.is_embedded);
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir).map_err(at(state_dir))?;
    // The store's lock comes first, so that a second master leaves the first one's socket alone.
    let store = Store::open(&term.as_ref().map_or(config.store(), |it| it.own_store()), durable)?;
    if let Some(term) = term.clone() {
        store.confirm_commits_with(move || term.renew());
    }
    let archive = Arc::new(Archive::new(store, config.clone()));
    let listener = listen(&config.socket)?;
    let control = restore(&archive, config.for_control(archive.site_secret()?, &*scheduler)?)?;
    let (state, inbox) = StateHandle::new();
    let master = Master::new(Parts {
        logs: Logs { durable, shares: durable.then(Default::default), ..Logs::under(state_dir) },
        packages: Packages::new(config.clone()),
        keys_in_use: KeysInUse::load(&archive.store)?,
        settings: watch::Sender::new(Settings { config, scheduler }),
        state,
        archive,
        credential,
        certificate,
        term,
        reloading: Default::default(),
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
    let archive = master.archive.clone();
    running.spawn(async move { Err(archive.store.failed().await.into()) });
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

pub(crate) async fn forever(work: impl Future<Output = ()>) -> Result<(), ServeError> {
    work.await;
    Ok(())
}

pub(crate) async fn bind(address: SocketAddr) -> Result<TcpListener, ServeError> {
    TcpListener::bind(address).await.map_err(|cause| ServeError::Listen { address, cause })
}

/// Anyone may connect, and is then known by the kernel's word or by a token.
pub(crate) fn listen(path: &Path) -> Result<UnixListener, ServeError> {
    let listen = || {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let _ = std::fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, Permissions::from_mode(0o666)).and(Ok(listener))
    };
    listen().map_err(at(path))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> ServeError {
    |cause| ServeError::Path { path: path.into(), cause }
}
