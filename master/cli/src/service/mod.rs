//! `topcluster service`.

mod endpoints;
mod manage;
mod plan;
mod plot;
mod status;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use topcluster_server::views::Problem;
use topcluster_services::{MAX_FILE_BYTES, Service};

use crate::client::{Client, escaped, query};
use crate::error::CliError;
use crate::output::Format;

/// Between questions to the master, for the commands that wait.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Show the nodes and instances for a hit rate, without a cluster
    Plan(plan::PlanCommand),
    /// Start a service, or update the one of that name
    Deploy(manage::Deploy),
    /// Set the hit rate that a service is sized for
    Scale(manage::Scale),
    /// Show a service's nodes and endpoints, or list your services
    Status(status::Status),
    /// Print a service's live addresses, or keep a load balancer's file current
    Endpoints(endpoints::EndpointsCommand),
    /// Drain and release a service's nodes
    Stop(manage::Stop),
}

#[derive(Args)]
struct Whose {
    /// As an admin, the user whose service it is
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
}

impl ServiceCommand {
    pub(crate) fn execute(self, client: &Client, format: Format) -> Result<ExitCode, CliError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        match self {
            Self::Plan(plan) => plan.execute(format)?,
            Self::Deploy(deploy) => return runtime.block_on(deploy.execute(client, format)),
            Self::Scale(scale) => runtime.block_on(scale.execute(client, format))?,
            Self::Status(status) => runtime.block_on(status.execute(client, format))?,
            Self::Endpoints(endpoints) => runtime.block_on(endpoints.execute(client, format))?,
            Self::Stop(stop) => runtime.block_on(stop.execute(client, format))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Whose {
    fn query(&self) -> String {
        query(&[("owner", self.owner.clone())])
    }

    fn path(&self, name: &str, part: &str) -> String {
        format!("/services/{}{part}?{}", escaped(name), self.query())
    }
}

fn read(file: &Path) -> Result<Service, CliError> {
    let mut bytes = Vec::new();
    let read = |opened: File| opened.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    File::open(file).and_then(read).map_err(CliError::unreadable(file))?;
    Service::parse(&bytes).map_err(|error| CliError::Document {
        file: file.into(),
        problem: Problem::at(error.line, error.cause),
    })
}
