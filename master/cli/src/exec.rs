//! `topcluster exec`.

use std::io::{IsTerminal, stderr};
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
    let ask = async { destination.client()?.stream(&path).await.map(drop) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Only a refusal counts, so that a job is accepted while the master is away.
    let cause = match runtime.block_on(async { tokio::time::timeout(CHECK_TIME, ask).await }) {
        Ok(Ok(())) => return Ok(ExitCode::SUCCESS),
        Ok(Err(ClientError::BadInput(problem))) => {
            note(format_args!("topcluster: {}", problem.message));
            return Ok(2.into());
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the master does not answer".into(),
    };
    // Some tools look for the job's id in all that sbatch prints.
    if stderr().is_terminal() {
        note(format_args!(
            "topcluster: --os and --app will be checked when the job starts: {cause}"
        ));
    }
    Ok(ExitCode::SUCCESS)
}
