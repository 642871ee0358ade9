//! Reading master.toml again while the master runs.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::signal::unix::Signal;
use topcluster_api::AuditEntry;
use topcluster_control::Command;
use topcluster_doctor::{NeedsRestart, changed_keys};
use tracing::error;

use crate::config::{Config, ConfigError};
use crate::error::MasterError;
use crate::master::{Master, Settings};
use crate::scheduling::{self, NoPartitions};

/// Open sockets, stored jobs or installed applications depend on these, and a host that is cut off
/// would not hear of a shorter lease.
const FIXED: [&str; 15] = [
    "name",
    "state_dir",
    "socket",
    "masters",
    "api.listen",
    "api.certificate",
    "api.key",
    "agents.listen",
    "agents.credential",
    "agents.node_agent",
    "scheduler.kind",
    "jobs.lease",
    "jobs.staging_key",
    "applications.prefix",
    "images.port",
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReloadError {
    #[error("nothing was reloaded: {0}")]
    Config(#[from] ConfigError),
    #[error("nothing was reloaded: {0}")]
    NoPartitions(#[from] NoPartitions),
    #[error(transparent)]
    Fixed(#[from] NeedsRestart),
    #[error(transparent)]
    Master(#[from] MasterError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Also gives the keys that have changed.
pub(crate) fn read_again(config: &Config) -> Result<(Config, Vec<String>), ReloadError> {
    let new = Config::load(&config.path)?;
    let changed = changed_keys(&config.given, &new.given, |key| !FIXED.contains(&key))?;
    scheduling::driver(&new)?;
    Ok((new, changed))
}

/// Gives the keys that have changed.
pub(crate) async fn reload(master: &Master) -> Result<Vec<String>, ReloadError> {
    let _alone = master.reloading.lock().await;
    let (config, changed) = read_again(&master.config())?;
    // A new driver has forgotten what the old one had learnt of the scheduler.
    let scheduler = match changed.iter().any(|key| key.starts_with("scheduler.")) {
        true => scheduling::driver(&config)?,
        false => master.scheduler(),
    };
    let secret = master.stored(|archive| archive.site_secret()).await?;
    let core = config.for_control(secret, &*scheduler)?;
    master.settings.send_replace(Settings { config: Arc::new(config), scheduler });
    let _ = master.state.ask(Command::Reconfigure(Box::new(core))).await?;
    Ok(changed)
}

pub(crate) fn describe(changed: &[String]) -> String {
    format!("changed: [{}]", changed.join(", "))
}

pub(crate) async fn on_hang_up(master: Master, mut hang_ups: Signal) {
    while hang_ups.recv().await.is_some() {
        let outcome = reload(&master).await.inspect_err(|error| error!("{error}"));
        let entry = AuditEntry {
            time: SystemTime::now(),
            admin: None,
            login: None,
            via: "SIGHUP".into(),
            action: "POST /v1/reload".into(),
            summary: Some("Read master.toml again".into()),
            status: Some(if outcome.is_ok() { 200 } else { 422 }),
            detail: Some(outcome.map_or_else(|error| error.to_string(), |keys| describe(&keys))),
        };
        crate::audit::log(&entry);
        if let Err(error) = master.stored(move |it| it.store.audit(None, &entry)).await {
            error!("{error}");
        }
    }
}
