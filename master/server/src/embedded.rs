//! A whole site inside one process: the master, the `local` scheduler and a host without VMs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use topcluster_jsdl::JobDescription;
use topcluster_relay::{Applications, Settings, Uplink, this_machine};

use crate::config::Config;
use crate::hosts;
use crate::master::{self, Role, ServeError, Tasks};
use crate::state::State;
use crate::views::Problem;

const LINK_BUFFER_BYTES: usize = 1 << 20;

/// Stops when it is dropped.
pub struct Embedded {
    socket: PathBuf,
    tasks: Tasks,
}

impl Embedded {
    /// Returns when jobs can be submitted. `directory` must be private to the caller, `node_agent`
    /// is the command that runs the node agent, and applications are installed under `prefix`.
    pub async fn start(
        directory: &Path,
        node_agent: Vec<String>,
        prefix: Option<PathBuf>,
    ) -> Result<Self, ServeError> {
        let mut config = Config::local(directory);
        config.applications.prefix = prefix.clone().unwrap_or_default();
        let settings = Settings {
            name: this_machine().name,
            os: None,
            socket: config.agents.host_socket.clone(),
            node_agent: node_agent.clone(),
            state_dir: directory.join("host"),
            applications: prefix.map(|prefix| Applications { prefix, build_account: None }),
            preinstalled: Vec::new(),
        };
        let socket = config.socket.clone();
        let (master, mut tasks) = master::start(config, Role::Embedded, node_agent)?;
        let (near, far) = tokio::io::duplex(LINK_BUFFER_BYTES);
        tokio::spawn(hosts::serve(master.clone(), near));
        tasks.spawn(async {
            Ok(topcluster_relay::serve(settings, Uplink::InProcess(far), None).await?)
        });

        let mut site = Self { socket, tasks };
        let has_host = |state: &mut State| {
            state.engine.hosts().any(|(_, host)| host.connected && host.listing.is_some())
        };
        let ready = async {
            while !master.state.ask(has_host).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            () = ready => Ok(site),
            error = site.failed() => Err(error),
        }
    }

    pub fn socket(&self) -> &Path {
        &self.socket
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

/// Adapts a job to the caller's own machine: it runs in the current directory, and what the
/// machine has installed is the caller's business.
pub(crate) fn run_here(state: &State, job: &mut JobDescription) -> Option<Problem> {
    if !state.config.is_embedded {
        return None;
    }
    let directory = job.command.working_directory.as_deref().unwrap_or(".");
    // Staging would otherwise replace or delete the very files that were sent along.
    if let (Ok(directory), []) = (std::path::absolute(directory), &job.setup.staging[..]) {
        job.command.working_directory = Some(directory.to_string_lossy().into());
    }
    let has_executable = job.command.executable.is_some();
    let application = job.application.take_if(|_| has_executable && state.repository.is_empty())?;
    let name = application.value.name;
    let message = format!("no template was given for `{name}`, so it is taken to be installed");
    Some(Problem::at(application.line, message))
}
