//! `topcluster service`.

mod common;
mod endpoints;
mod manage;
mod plan;
mod plot;
mod status;

use std::process::ExitCode;

use clap::Subcommand;

use crate::client::Client;
use crate::error::Result;
use crate::output::Format;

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

impl ServiceCommand {
    pub(crate) fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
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
