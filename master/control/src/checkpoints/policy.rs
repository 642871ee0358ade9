//! The site's terms for resumable jobs.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct CheckpointPolicy {
    /// It may begin with `~/` for the owner's home, and `%u` stands for the owner's name.
    pub directory: String,
    /// Also the total time of a job that names none.
    pub max_total_time: Duration,
}

impl Default for CheckpointPolicy {
    fn default() -> Self {
        Self {
            directory: "~/.topcluster/checkpoints".into(),
            max_total_time: Duration::from_secs(90 * 24 * 3600),
        }
    }
}

impl CheckpointPolicy {
    /// Hosts take a relative path from the owner's home.
    pub(crate) fn directory_of(&self, owner: &str) -> PathBuf {
        self.directory.strip_prefix("~/").unwrap_or(&self.directory).replace("%u", owner).into()
    }
}
