//! Everything that the master waits for by the clock, besides the engine's timers.

use topcluster_engine::HostId;
use topcluster_model::Name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    /// Let each service ask for nodes, retire them or plan anew.
    Services,
    /// Have this host measure its distance to others.
    Probe(HostId),
    /// Drop the measurements that are too old.
    AgeReadings,
    /// Compute the latency groups from the latest measurements.
    Group,
    /// Ask again whether this owner is over their share of the disk.
    CheckShare(Name),
    /// Ask again for this job's old saves to be removed.
    Prune(topcluster_model::JobId),
    /// Move the site's images on, from what their holders have reported.
    ReviewImages,
    /// See what the pool lacks for the jobs that wait.
    Warm,
    Sample,
    ForgetJobs,
    PruneUploads,
    Sweep,
}
