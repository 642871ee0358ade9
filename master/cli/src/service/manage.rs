//! `topcluster service deploy`, `scale` and `stop`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use tokio::time::sleep;
use topcluster_services::HitRate;
use topcluster_services::views::{self, ServiceState, ServiceStatus};

use super::common::{Owner, POLL_INTERVAL, read};
use super::status;
use crate::client::{Body, Client, ClientError};
use crate::error::{CliError, Result};
use crate::output::{Format, note, printable};

/// `--wait` gives up after this many restarts. They take about half a minute, in which a
/// component's dependencies can start.
const MAX_RESTARTS: u32 = 8;

#[derive(Args)]
pub(crate) struct Deploy {
    file: PathBuf,
    /// Return when all its nodes serve, or fail when one does not come up
    #[arg(long)]
    wait: bool,
}

#[derive(Args)]
pub(crate) struct Scale {
    name: String,
    /// Requests a second, whatever the service's URL says
    #[arg(long, value_name = "R", allow_negative_numbers = true, required_unless_present = "auto")]
    hit_rate: Option<HitRate>,
    /// Go by the service's file again
    #[arg(long, conflicts_with = "hit_rate")]
    auto: bool,
    #[command(flatten)]
    owner: Owner,
}

#[derive(Args)]
pub(crate) struct Stop {
    name: String,
    /// Return before its nodes have drained
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    owner: Owner,
}

impl Deploy {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
        let Self { file, wait } = self;
        let body = Body::bytes("application/toml", String::from(read(&file)?).into());
        let answer = client.post("/services", body).await;
        let mut status: ServiceStatus = answer.map_err(CliError::of_request(&file))?;
        let (path, mut said) = (Owner::default().path(&status.name, ""), BTreeSet::new());
        while wait && status.state != ServiceState::Available && !has_failed(&status) {
            let progress = [status::headline(&status)].into_iter().chain(status::troubles(&status));
            progress.filter(|line| said.insert(line.clone())).for_each(note);
            sleep(POLL_INTERVAL).await;
            status = client.get(&path).await?;
        }
        format.print(&status, status::text)?;
        Ok(ExitCode::from(u8::from(wait && status.state != ServiceState::Available)))
    }
}

fn has_failed(status: &ServiceStatus) -> bool {
    let mut components =
        status.nodes.iter().filter(|node| !node.is_outdated).flat_map(|node| &node.components);
    status.start_failure.is_some()
        || components.any(|it| it.healthy == 0 && it.restarts >= MAX_RESTARTS * it.instances.max(1))
}

impl Scale {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let body = Body::json(&views::Scale { hit_rate: self.hit_rate })?;
        let status: ServiceStatus =
            client.post(&self.owner.path(&self.name, "/scale"), body).await?;
        Ok(format.print(&status, status::traffic)?)
    }
}

impl Stop {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let (path, name) = (self.owner.path(&self.name, ""), printable(&self.name));
        client.delete(&path).await?;
        let outcome = loop {
            if self.no_wait {
                break "is stopping";
            }
            match client.get::<ServiceStatus>(&path).await {
                Ok(status) if status.state == ServiceState::Stopping => sleep(POLL_INTERVAL).await,
                Ok(_) => break "was deployed again",
                Err(ClientError::BadInput(_)) => break "has stopped",
                Err(error) => return Err(error.into()),
            }
        };
        Ok(format.done(format_args!("{name} {outcome}"))?)
    }
}
