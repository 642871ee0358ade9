//! The machines that a guest knows by name without a name server.

use std::net::IpAddr;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::time::timeout;
use topcluster_protocol::node::Launch;

use crate::name_service;

const VARIABLES: [&str; 2] = ["SLURM_SUBMIT_HOST", "PBS_O_HOST"];
/// The job's start waits for the answer.
const LOOKUP_TIME: Duration = Duration::from_secs(1);

pub(super) async fn look_up(launch: &Launch) -> Vec<(String, IpAddr)> {
    submit_host(launch).await.into_iter().chain(name_service::listed_hosts()).collect()
}

/// The job's processes may dial back to the machine from which it was submitted.
async fn submit_host(launch: &Launch) -> Option<(String, IpAddr)> {
    let fallbacks = launch.payload.setup.script.iter().flat_map(|script| &script.fallbacks);
    // A placeholder's own variables name the master's machine.
    let of_script =
        launch.payload.environment.iter().chain(fallbacks).map(|(name, value)| (&**name, &**value));
    let of_job =
        launch.allocation.iter().flat_map(|it| &it.variables).filter(|_| launch.job.is_adopted());
    let of_job = of_job.filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    let (_, host) = of_script.chain(of_job).find(|(name, _)| VARIABLES.contains(name))?;
    let found = timeout(LOOKUP_TIME, lookup_host((host, 0))).await.ok()?.ok()?;
    let address = found.map(|it| it.ip()).find(|it| it.is_ipv4() && !it.is_loopback())?;
    Some((host.into(), address))
}
