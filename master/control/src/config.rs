//! The site's choices that bear on the master's decisions.

use std::path::PathBuf;
use std::time::Duration;

use topcluster_model::SchedulerKind;

use crate::checkpoints::CheckpointPolicy;
use crate::site_images::CopyPolicy;
use crate::{ImagePolicy, PredictionSettings, ProbeSettings, SiteSecret, WarmingPolicy};

#[derive(Clone)]
pub struct Config {
    pub engine: topcluster_engine::Config,
    /// Begins the name of every VM.
    pub site_name: String,
    /// Absent if the master starts the keepers itself.
    pub scheduler: Option<SchedulerKind>,
    /// For `run`: the caller's directory, in which jobs run.
    pub run_in: Option<PathBuf>,
    /// Without it, a keeper needs no token.
    pub secret: Option<SiteSecret>,
    /// Of jobs that have not ended. An array counts as one.
    pub max_jobs_per_user: usize,
    /// How many members of one array may be open at once.
    pub max_open_members: usize,
    /// How long a job is remembered after its end. Absent if the driver stores nothing.
    pub keep: Option<Duration>,
    /// Where nodes install applications.
    pub prefix: PathBuf,
    /// What a node may ask the master to download, besides what its templates name.
    pub mirrors: Vec<String>,
    pub boot_timeout: Duration,
    pub heartbeat_grace: Duration,
    pub images: ImagePolicy,
    pub image_copies: CopyPolicy,
    pub checkpoints: CheckpointPolicy,
    /// Absent if the pool is warmed only when an admin asks.
    pub warming: Option<WarmingPolicy>,
    pub prediction: PredictionSettings,
    /// Absent if hosts are not asked to measure each other.
    pub probes: Option<ProbeSettings>,
}

/// A site with no limits of its own, which stores and measures nothing.
impl Default for Config {
    fn default() -> Self {
        Self {
            engine: topcluster_engine::Config::default(),
            site_name: "topcluster".into(),
            scheduler: None,
            run_in: None,
            secret: None,
            max_jobs_per_user: usize::MAX,
            max_open_members: usize::MAX,
            keep: None,
            prefix: PathBuf::new(),
            mirrors: Vec::new(),
            boot_timeout: Duration::MAX,
            heartbeat_grace: Duration::MAX,
            images: ImagePolicy::default(),
            image_copies: CopyPolicy::default(),
            checkpoints: CheckpointPolicy::default(),
            warming: None,
            prediction: PredictionSettings::default(),
            probes: None,
        }
    }
}
