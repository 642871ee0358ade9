//! `topcluster service deploy`, `scale` and `stop`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use hyper::Method;
use tokio::time::sleep;
use topcluster_services::HitRate;
use topcluster_services::views::{self, ServiceState, ServiceStatus};

use super::{POLL_INTERVAL, Whose, status};
use crate::client::{Body, Client, ClientError};
use crate::error::CliError;
use crate::output::{Format, note, printable};

/// With their pauses, about half a minute: time enough for what a component waits for to start.
const HOPELESS_RESTARTS: u32 = 8;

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
    whose: Whose,
}

#[derive(Args)]
pub(crate) struct Stop {
    name: String,
    /// Return before its nodes have drained
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    whose: Whose,
}

impl Deploy {
    pub(super) async fn execute(
        self,
        client: &Client,
        format: Format,
    ) -> Result<ExitCode, CliError> {
        let Self { file, wait } = self;
        let body = Body::bytes("application/toml", String::from(super::read(&file)?).into());
        let mut status: ServiceStatus = match client.post("/services", body).await {
            Err(ClientError::BadInput(problem)) => {
                return Err(CliError::Document { file, problem });
            }
            answer => answer?,
        };
        let (path, mut said) = (Whose { owner: None }.path(&status.name, ""), BTreeSet::new());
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
    status.setback.is_some()
        || components
            .any(|it| it.healthy == 0 && it.restarts >= HOPELESS_RESTARTS * it.instances.max(1))
}

impl Scale {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<(), CliError> {
        let body = Body::json(&views::Scale { hit_rate: self.hit_rate })?;
        let status: ServiceStatus =
            client.post(&self.whose.path(&self.name, "/scale"), body).await?;
        Ok(format.print(&status, status::traffic)?)
    }
}

impl Stop {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<(), CliError> {
        let (path, name) = (self.whose.path(&self.name, ""), printable(&self.name));
        client.change(Method::DELETE, &path, Body::none()).await?;
        if self.no_wait {
            return Ok(format.done(format_args!("{name} is stopping"))?);
        }
        loop {
            match client.get::<ServiceStatus>(&path).await {
                Ok(status) if status.state == ServiceState::Stopping => sleep(POLL_INTERVAL).await,
                Ok(_) => return Ok(format.done(format_args!("{name} was deployed again"))?),
                Err(ClientError::BadInput(_)) => {
                    return Ok(format.done(format_args!("{name} has stopped"))?);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
