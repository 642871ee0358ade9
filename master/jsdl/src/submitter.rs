//! Who submitted a job, and from where.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use topcluster_model::ImageSource;

pub(crate) type Environment = BTreeMap<String, String>;

/// What `sbatch` or `qsub` would have known of its caller.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Submitter {
    pub directory: Option<String>,
    pub host: Option<String>,
    /// The script's, which is the job's default name.
    pub file_name: Option<String>,
    pub umask: Option<u32>,
    /// Soft limits, by their names in `slurm.conf`.
    pub limits: BTreeMap<String, u64>,
    pub environment: BTreeMap<String, String>,
    /// The job's image with the digest that its tag had, as the submitter's log-in showed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed_image: Option<ImageSource>,
}
