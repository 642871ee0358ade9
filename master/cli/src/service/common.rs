//! What the `service` commands share: whose service is meant, and the reading of its file.

use std::path::Path;
use std::time::Duration;

use clap::Args;
use topcluster_services::{MAX_FILE_BYTES, Service};

use crate::client::{escaped, query};
use crate::error::{CliError, Result};
use crate::input::read_limited;

/// The pause between requests to the master, for the commands that wait.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args, Default)]
pub(super) struct Owner {
    /// As an admin, the user whose service it is
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
}

impl Owner {
    pub(super) fn query(&self) -> String {
        query(&[("owner", self.owner.clone())])
    }

    pub(super) fn path(&self, name: &str, part: &str) -> String {
        format!("/services/{}{part}?{}", escaped(name), self.query())
    }
}

pub(super) fn read(file: &Path) -> Result<Service> {
    let bytes = read_limited(file, MAX_FILE_BYTES as u64)?;
    Service::parse(&bytes).map_err(|error| CliError::in_file(file, error.line, error))
}
