//! What an admin sets for Slurm.

use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlurmSettings {
    /// The site's name, which marks our jobs.
    pub site: String,
    /// The first partition is the default.
    pub partitions: Vec<String>,
    /// The partition in which guests register. Without one, no guests register.
    pub virtual_partition: Option<String>,
    /// The account for inner jobs, in place of their owners' own.
    pub guest_account: Option<String>,
    /// The path of the MUNGE key on the hosts.
    pub munge_key: PathBuf,
    /// Gives an urgent placeholder the top priority, if the master is root.
    pub requeue_at_head: bool,
}

impl SlurmSettings {
    pub fn new(site: String, partitions: Vec<String>, virtual_partition: Option<String>) -> Self {
        let munge_key = "/etc/munge/munge.key".into();
        Self { site, partitions, virtual_partition, munge_key, ..Self::default() }
    }
}
