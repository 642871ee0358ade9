//! Reading host.toml again, on SIGHUP.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use topcluster_doctor::{NeedsRestart, changed_keys};

use crate::config::{Config, ConfigError};
use crate::hypervisor::Hypervisor;

/// Running and pooled VMs and installed applications depend on the others.
const RELOADED: [&str; 6] = [
    "master",
    "applications.preinstalled",
    "vms.destinations",
    "vms.keep_failed_disks",
    "vms.name_servers",
    "vms.shared_directories",
];

#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error("nothing was reloaded: {0}")]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Fixed(#[from] NeedsRestart),
}

pub(crate) struct Reloader {
    pub(crate) path: PathBuf,
    pub(crate) given: toml::Table,
    pub(crate) masters: watch::Sender<Vec<String>>,
    pub(crate) preinstalled: watch::Sender<Vec<String>>,
    pub(crate) hypervisor: Option<Arc<Hypervisor>>,
}

impl Reloader {
    pub(crate) async fn follow(mut self, mut hang_ups: Signal) {
        while hang_ups.recv().await.is_some() {
            match self.reload() {
                Ok(changed) => tracing::info!("reloaded; changed: [{}]", changed.join(", ")),
                Err(error) => tracing::error!("{error}"),
            }
        }
    }

    fn reload(&mut self) -> Result<Vec<String>, ReloadError> {
        let config = Config::load(&self.path)?;
        let changed = changed_keys(&self.given, &config.given, |key| RELOADED.contains(&key))?;
        self.preinstalled.send_replace(config.preinstalled());
        self.masters.send_replace(config.masters);
        if let Some((host, vms)) = self.hypervisor.as_ref().zip(config.vms) {
            host.reconfigure(vms);
        }
        self.given = config.given;
        Ok(changed)
    }
}
