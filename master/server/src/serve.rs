//! The master as a daemon: its ports, its signals, and standing by.

use tokio::signal::unix::{Signal, SignalKind, signal};
use topcluster_protocol::tls::Credential;
use tracing::{error, info};

use crate::certificate::Certificate;
use crate::config::Config;
use crate::standby::{self, Standby};
use crate::start::{Identity, ServeError, bind, forever, listen, start};
use crate::{agents_port, api, images, reload, scheduling};

/// Serves until SIGTERM or SIGINT. Jobs carry on without a master, so it may stop at any moment.
pub async fn serve(config: Config) -> Result<(), ServeError> {
    let (mut stop, hang_ups) = (Stop::new()?, signal(SignalKind::hangup())?);
    scheduling::driver(&config)?;
    config.check_masters()?;
    let mut identity = Identity {
        credential: config.agents.listen.map(|_| credential(&config)).transpose()?,
        certificate: config.api.listen.map(|it| Certificate::load(&config, it.ip())).transpose()?,
        term: None,
    };
    if config.masters.is_empty() && !standby::is_shared(&config.store()) {
        return be_active(config, identity, None, stop, hang_ups).await;
    }
    let mut standby = stand_by(&config, identity.credential.clone()).await?;
    let term = tokio::select! {
        term = standby.take_over() => term?,
        () = stop.wait() => return Ok(()),
    };
    identity.term = Some(term.clone());
    // The other master may have reloaded its file meanwhile.
    let reread = reload::read_again(&config).inspect_err(|error| error!("{error}"));
    let config = reread.map_or(config, |(config, _)| config);
    term.hand_over(be_active(config, identity, Some(standby), stop, hang_ups).await.err().as_ref())
}

fn credential(config: &Config) -> Result<Credential, ServeError> {
    let path = &config.agents.credential;
    if !path.exists() {
        if standby::is_shared(&config.store()) {
            return Err(ServeError::NoCredential(path.clone()));
        }
        Credential::create(path)?;
        info!("created {}; copy it to every host", path.display());
    }
    Ok(Credential::load(path)?)
}

async fn stand_by(config: &Config, credential: Option<Credential>) -> Result<Standby, ServeError> {
    let mut standby = Standby::new(config.store())?;
    if let Some((address, credential)) = config.agents.listen.zip(credential)
        && !config.masters.is_empty()
    {
        // The port comes first, so that a second master on this machine leaves the sockets alone.
        let agents = bind(address).await?;
        let listeners = (agents, listen(&config.socket)?, listen(&config.tunnel_socket())?);
        standby.listen(config, credential, listeners);
    }
    Ok(standby)
}

async fn be_active(
    config: Config,
    identity: Identity,
    standby: Option<Standby>,
    mut stop: Stop,
    hang_ups: Signal,
) -> Result<(), ServeError> {
    let keeper_program = vec![config.agents.node_agent.clone()];
    let (master, mut tasks) = start(config, keeper_program, identity)?;
    let config = master.config();
    let (routes, tunnel) = (api::routes(master.clone()), listen(&config.tunnel_socket())?);
    tasks.spawn(forever(api::serve_socket(routes.clone(), tunnel, api::Peer::Tunnel)));
    // It has taken users' connections until this master had sockets of its own.
    drop(standby);
    if let Some(term) = &master.term {
        // So the standby has the key before any job needs it. A later master must not make another.
        if term.number == 1 {
            master.archive.seal.prepare().map_err(crate::store::StoreError::from)?;
        }
        tasks.spawn(forever(standby::follow(term.clone(), master.clone())));
    }
    if let Some((address, credential)) = config.agents.listen.zip(master.credential.clone()) {
        let copies = bind((address.ip(), config.images.port).into()).await?;
        tasks.spawn(forever(images::serve(master.clone(), copies, credential.clone())?));
        tasks.spawn(forever(agents_port::accept(master.clone(), bind(address).await?, credential)));
    }
    if let Some((address, certificate)) = config.api.listen.zip(master.certificate.clone()) {
        let tls = certificate.acceptor()?;
        tasks.spawn(forever(api::serve_network(routes, bind(address).await?, tls)));
    }
    tasks.spawn(forever(reload::on_hang_up(master, hang_ups)));
    info!("serving on {}", config.socket.display());
    tokio::select! {
        Some(end) = tasks.join_next() => end?,
        () = stop.wait() => Ok(()),
    }
}

struct Stop([Signal; 2]);

impl Stop {
    fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn wait(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
