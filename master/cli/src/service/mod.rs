//! `topcluster service`.

mod plan;
mod plot;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::Subcommand;
use topcluster_server::views::Problem;
use topcluster_services::{MAX_FILE_BYTES, Service};

use crate::error::CliError;
use crate::output::Format;

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Show the nodes and instances for a hit rate, without a cluster
    Plan(plan::PlanCommand),
}

impl ServiceCommand {
    pub(crate) fn execute(self, format: Format) -> Result<(), CliError> {
        match self {
            Self::Plan(plan) => plan.execute(format),
        }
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
