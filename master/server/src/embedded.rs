//! A master inside the caller's own process, with the `local` scheduler, for one run.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::DuplexStream;
use topcluster_control::Control;

use crate::config::Config;
use crate::hosts;
use crate::master::Master;
use crate::start::{Identity, ServeError, Tasks, start};

const LINK_BUFFER_BYTES: usize = 1 << 20;

/// It serves only the user who started it, root too, and stops when it is dropped.
pub struct Embedded {
    config: Config,
    master: Master,
    tasks: Tasks,
}

impl Embedded {
    /// `directory` must be private to the caller, `node_agent` is the command that runs the node
    /// agent, and applications are installed under `prefix`. The stream is the link for its host.
    pub fn start(
        directory: &Path,
        node_agent: Vec<String>,
        prefix: PathBuf,
    ) -> Result<(Self, DuplexStream), ServeError> {
        let mut config = Config::local(directory);
        config.applications.prefix = prefix;
        let (master, tasks) = start(config.clone(), node_agent, Identity::default())?;
        let (near, far) = tokio::io::duplex(LINK_BUFFER_BYTES);
        tokio::spawn(hosts::serve(master.clone(), near, None));
        Ok((Self { config, master, tasks }, far))
    }

    pub fn socket(&self) -> &Path {
        &self.config.socket
    }

    /// Where keepers look for their host's agent.
    pub fn host_socket(&self) -> &Path {
        &self.config.agents.host_socket
    }

    /// The future ends when the host has connected, and jobs can be submitted.
    pub fn ready(&self) -> impl Future<Output = ()> + use<> {
        let state = self.master.state.clone();
        let has_host = |control: &Control| {
            control.engine().hosts().any(|(_, it)| it.connected && it.listing.is_some())
        };
        async move {
            while !state.peek(has_host).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }

    /// Never returns while all is well.
    pub async fn failed(&mut self) -> ServeError {
        while let Some(end) = self.tasks.join_next().await {
            if let Err(error) = end.map_err(ServeError::from).flatten() {
                return error;
            }
        }
        std::future::pending().await
    }
}
