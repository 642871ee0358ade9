//! `topcluster service endpoints`.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use clap::Args;
use tempfile::NamedTempFile;
use topcluster_api::Problem;
use topcluster_services::views::{Endpoint, Endpoints};

use super::common::{Owner, POLL_INTERVAL};
use crate::client::{Client, ClientError};
use crate::error::{CliError, Result};
use crate::output::{Format, listed, note};

const MAX_HAPROXY_WEIGHT: u32 = 256;
/// After trouble, the master and the command are left alone for this many polls.
const POLLS_SKIPPED: u32 = 4;

#[derive(Args)]
pub(crate) struct EndpointsCommand {
    name: String,
    /// [default: all]
    #[arg(value_name = "COMPONENT")]
    components: Vec<String>,
    /// As HAProxy backends, each named SERVICE-COMPONENT
    #[arg(long)]
    haproxy: bool,
    /// Keep running, and replace this file whenever the endpoints change
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// Run this shell command after each replacement
    #[arg(long, value_name = "COMMAND", requires = "write")]
    then: Option<String>,
    #[command(flatten)]
    owner: Owner,
}

#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("`{script}` failed ({status}), and is tried again")]
    Failed { script: String, status: ExitStatus },
    #[error("cannot run /bin/sh: {0}")]
    NoShell(io::Error),
}

impl EndpointsCommand {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let mut current = self.fetch(client).await?;
        let Some(file) = &self.write else {
            return Ok(format.print(&current, |endpoints| self.text(endpoints))?);
        };
        let (mut published, mut last_trouble) = (None, None);
        loop {
            let mut trouble = None;
            if published.as_ref() != Some(&current) {
                let text = match format {
                    Format::Json => serde_json::to_string(&current).map_err(io::Error::from)?,
                    Format::Text => self.text(&current),
                };
                replace(file, &text).map_err(CliError::unreadable(file))?;
                trouble = self.run_command().err().map(|error| error.to_string());
                published = trouble.is_none().then(|| current.clone());
            }
            let polls = if last_trouble.is_some() { POLLS_SKIPPED } else { 1 };
            tokio::time::sleep(POLL_INTERVAL * polls).await;
            // While the master is away, the nodes keep serving and the file stays as it is.
            match self.fetch(client).await {
                Ok(endpoints) => current = endpoints,
                Err(error) => trouble = Some(error.to_string()),
            }
            trouble.iter().filter(|_| trouble != last_trouble).for_each(note);
            last_trouble = trouble;
        }
    }

    async fn fetch(&self, client: &Client) -> Result<Endpoints, ClientError> {
        let mut all: Endpoints = client.get(&self.owner.path(&self.name, "/endpoints")).await?;
        if let Some(unknown) = self.components.iter().find(|name| !all.contains_key(*name)) {
            let message =
                format!("there is no component {unknown:?}; there are: {}", listed(all.keys()));
            return Err(ClientError::BadInput(Problem::at(0, message)));
        }
        all.retain(|name, _| self.components.is_empty() || self.components.contains(name));
        Ok(all)
    }

    fn text(&self, all: &Endpoints) -> String {
        let mut lines = Vec::new();
        for (component, endpoints) in all {
            let heaviest = endpoints.iter().map(|endpoint| endpoint.weight).max().unwrap_or(0);
            let unit = heaviest.div_ceil(MAX_HAPROXY_WEIGHT).max(1);
            let line = |Endpoint { job, address, weight }: &Endpoint| match self.haproxy {
                true => {
                    format!("    server job{job} {address} check weight {}", weight.div_ceil(unit))
                }
                false => format!("{component} {address} {weight}"),
            };
            lines.extend(self.haproxy.then(|| format!("backend {}-{component}", self.name)));
            lines.extend(endpoints.iter().map(line));
        }
        lines.join("\n")
    }

    fn run_command(&self) -> Result<(), CommandError> {
        let Some(script) = &self.then else { return Ok(()) };
        match Command::new("/bin/sh").args(["-c", script]).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(CommandError::Failed { script: script.clone(), status }),
            Err(cause) => Err(CommandError::NoShell(cause)),
        }
    }
}

/// A reader sees the old file or the new one, whole.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let mut new = NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    writeln!(new, "{text}")?;
    new.as_file().set_permissions(Permissions::from_mode(0o644))?;
    Ok(new.persist(file).map(drop)?)
}
