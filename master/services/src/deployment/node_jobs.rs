//! What a deployment needs from the master: jobs to be its nodes.

use std::time::Duration;

use topcluster_model::JobId;

/// The jobs that are a service's nodes. Times are since the epoch.
pub trait NodeJobs {
    /// Why a job cannot be submitted.
    type Refusal: std::error::Error;

    fn job(&self, id: JobId) -> NodeJob;
    /// The hosts that are up and could run a node.
    fn hosts(&mut self) -> Vec<String>;
    /// Submits a node's job for one of these hosts or, if the list is empty, for any host.
    fn request(&mut self, hosts: Vec<String>) -> Result<JobId, Self::Refusal>;
    /// Lets a waiting job start on any host.
    fn widen(&mut self, id: JobId);
    fn cancel(&mut self, id: JobId);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeJob {
    Waiting,
    Placed { host: String, since: Duration, is_drained: bool },
    Ended { reason: String },
}
