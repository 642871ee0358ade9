//! What a real site reports about its hosts and about the jobs that it ran.

use topcluster_model::Obtained;

use crate::outcome::{Fate, Outcome};

/// A host that is up.
pub struct LiveHost {
    pub name: String,
    pub cores: u32,
    pub os: String,
    /// The operating systems of the host's images.
    pub images: Vec<String>,
    pub applications: Vec<String>,
}

/// A job as the master reports it at its end. Times are in seconds.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub completed: bool,
    pub attempts: u32,
    /// The time of submission, on any clock that all jobs share.
    pub submitted: f64,
    pub queued: f64,
    pub obtain: f64,
    pub deploy: f64,
    pub start: f64,
    pub run: f64,
    pub nodes: Vec<LiveNode>,
}

#[derive(Clone, Debug, Default)]
pub struct LiveNode {
    pub host: String,
    pub cores: u32,
    /// How the VM was obtained, or `None` on bare metal.
    pub obtained: Option<Obtained>,
    pub built: bool,
    pub unpacked: bool,
}

impl Observation {
    pub(crate) fn has_built(&self) -> bool {
        self.nodes.iter().any(|node| node.built)
    }

    pub(crate) fn outcome(&self, first_submitted: f64) -> Outcome {
        let count = |is: fn(&&LiveNode) -> bool| self.nodes.iter().filter(is).count() as u32;
        let submitted = self.submitted - first_submitted;
        let bound = submitted + self.queued;
        let deployed = bound + self.obtain + self.deploy;
        Outcome {
            fate: if self.completed { Fate::Completed } else { Fate::Failed },
            attempts: self.attempts,
            submitted,
            bound,
            obtained: bound + self.obtain,
            deployed,
            started: deployed + self.start,
            ended: deployed + self.start + self.run,
            nodes: self.nodes.len() as u32,
            vms: count(|node| node.obtained.is_some()),
            vm_cores: self
                .nodes
                .iter()
                .filter_map(|node| node.obtained.and(Some(node.cores)))
                .sum(),
            warm_vms: count(|node| node.obtained.is_some_and(|way| way != Obtained::Cold)),
            installs: count(|node| node.built || node.unpacked),
            ..Outcome::default()
        }
    }
}
