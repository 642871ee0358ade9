//! What an admin sets for PBS.

use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PbsSettings {
    /// The site's name, which marks our jobs.
    pub site: String,
    /// The first queue is the default.
    pub queues: Vec<String>,
    /// The site's `pbs.conf`, which says where the commands are.
    pub conf: PathBuf,
    /// A `string_array` resource of hosts that is ours to set.
    pub host_set_resource: Option<String>,
    pub register_guests: bool,
    /// Moves an urgent placeholder ahead of the jobs that wait in its queue.
    pub requeue_at_head: bool,
}

impl PbsSettings {
    pub fn new(site: String, queues: Vec<String>) -> Self {
        let conf = std::env::var_os("PBS_CONF_FILE").map_or("/etc/pbs.conf".into(), PathBuf::from);
        Self { site, queues, conf, ..Self::default() }
    }
}
