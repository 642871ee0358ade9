//! `topcluster exec`.

use std::process::ExitCode;
use std::time::Duration;

use topcluster_model::Software;
use topcluster_node::Exec;

use crate::client::{ClientError, Destination, query};
use crate::error::Result;
use crate::output::note;
use crate::run::node_agent;

/// A submission must not hang on a master that is cut off.
const CHECK_TIME: Duration = Duration::from_secs(5);

pub(crate) fn execute(options: Exec, destination: Destination) -> Result<ExitCode> {
    // A host reaches the master through its agent, and a login node through the API.
    if !options.check || options.host_socket.exists() {
        return Ok(topcluster_node::run_exec(options, node_agent()?.map(Into::into).into()));
    }
    let Software { os, applications } = options.software();
    let path = format!("/software?{}", query(&[("os", os), ("app", Some(applications.join(",")))]));
    let Ok(client) = destination.client() else { return Ok(ExitCode::SUCCESS) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Only a refusal counts, so that a job is accepted while the master is away.
    match runtime.block_on(async { tokio::time::timeout(CHECK_TIME, client.stream(&path)).await }) {
        Ok(Err(ClientError::BadInput(problem))) => {
            note(format_args!("topcluster: {}", problem.message));
            Ok(2.into())
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
