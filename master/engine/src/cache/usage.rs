//! How often applications and images are asked for, and what they have cost to provide.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use topcluster_model::{InstallMethod, Name, Obtained};

use crate::{App, CostModel, Time};

/// How much of an estimate a new measurement replaces.
const SMOOTHING: f64 = 0.3;
/// For a GiB. An owner can stall a save, and that must not cut everybody's allocations short.
const SLOWEST_SAVING: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Requests {
    count: u64,
    /// The count with each request halved for every half-life before `at`.
    decayed: f64,
    at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppUsage {
    pub(crate) label: Name,
    pub(crate) requires: Vec<Name>,
    pub(crate) size_mib: u64,
    compiles: bool,
    pub(crate) requests: Requests,
    build: Option<Duration>,
    unpack: Option<Duration>,
    /// Whether some node's build was kept, so that the next copy is probably unpacked.
    pub(crate) has_build: bool,
    /// The copies in VMs and under site prefixes.
    #[serde(skip)]
    pub(crate) replicas: u32,
    /// The requests and pending allocations that need the application.
    #[serde(skip)]
    pub(crate) queued: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ImageUsage {
    pub(crate) requests: Requests,
    boot: Option<Duration>,
    restore: Option<Duration>,
    resume: Option<Duration>,
    #[serde(skip)]
    pub(crate) replicas: u32,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) apps: FxHashMap<Name, AppUsage>,
    pub(crate) images: FxHashMap<Name, ImageUsage>,
    /// All jobs' requests, of which each application's and image's are a share.
    pub(crate) requests: Requests,
    pub(crate) queued: u32,
    /// How long checkpoints have taken for each GiB, with all of a job's VMs saving at once.
    pub(crate) saving_per_gib: Option<Duration>,
}
impl Requests {
    pub(crate) fn add(&mut self, now: Time, half_life: Duration) {
        let decayed = self.decayed_at(now, half_life) + 1.0;
        *self = Self { count: self.count + 1, decayed, at: now };
    }

    pub(crate) fn latest(&self) -> Time {
        self.at
    }

    pub(crate) fn count(&self) -> f64 {
        self.count as f64
    }

    pub(crate) fn decayed_at(&self, now: Time, half_life: Duration) -> f64 {
        let half_life = half_life.max(Duration::from_secs(1));
        self.decayed * (-(now - self.at).div_duration_f64(half_life)).exp2()
    }
}

fn smooth(estimate: &mut Option<Duration>, measured: Duration) {
    let blend = |old: Duration| old.mul_f64(1.0 - SMOOTHING) + measured.mul_f64(SMOOTHING);
    *estimate = Some(estimate.map_or(measured, blend));
}

impl AppUsage {
    pub(crate) fn new(app: &App) -> Self {
        Self {
            label: app.label.clone(),
            requires: app.requires.clone(),
            size_mib: app.size_mib,
            compiles: app.compiles,
            requests: Requests::default(),
            build: None,
            unpack: None,
            has_build: false,
            replicas: 0,
            queued: 0,
        }
    }

    pub(crate) fn measure(&mut self, method: InstallMethod, took: Duration) {
        let unpacked = method == InstallMethod::Unpack;
        smooth(if unpacked { &mut self.unpack } else { &mut self.build }, took);
    }

    /// What installing it has taken of late, from a kept build or without one.
    pub(crate) fn measured(&self, is_unpacked: bool) -> Option<Duration> {
        if is_unpacked { self.unpack } else { self.build }
    }

    /// What the next copy would cost: measured if one was, else by equation 3.
    pub(crate) fn deploy_cost(&self, costs: &CostModel) -> Duration {
        if self.has_build { self.unpack_cost(costs) } else { self.build_cost(costs) }
    }

    pub(crate) fn unpack_cost(&self, costs: &CostModel) -> Duration {
        let estimate = || self.by_size(costs, costs.handling_per_mib).min(self.build_cost(costs));
        self.unpack.unwrap_or_else(estimate)
    }

    pub(crate) fn build_cost(&self, costs: &CostModel) -> Duration {
        let compiling = if self.compiles { costs.compiling_per_mib } else { Duration::ZERO };
        self.build.unwrap_or_else(|| self.by_size(costs, costs.handling_per_mib + compiling))
    }

    fn by_size(&self, costs: &CostModel, per_mib: Duration) -> Duration {
        let size_mib = u32::try_from(self.size_mib).unwrap_or(u32::MAX);
        costs.fixed_per_app.saturating_add(per_mib.saturating_mul(size_mib))
    }
}

impl ImageUsage {
    pub(crate) fn measure(&mut self, obtained: Obtained, took: Duration) {
        let estimate = match obtained {
            Obtained::Cold => &mut self.boot,
            Obtained::Saved => &mut self.restore,
            Obtained::Paused => &mut self.resume,
            // That depends on the job, and not on its image.
            Obtained::Checkpoint => return,
        };
        smooth(estimate, took);
    }

    /// What a new VM has taken of late, whether it was booted or cloned.
    pub(crate) fn measured_boot(&self) -> Option<Duration> {
        self.boot
    }

    /// What a VM from the pool saves over a new one.
    pub(crate) fn boot_saving(&self, costs: &CostModel) -> Duration {
        self.cost(Obtained::Cold, costs).saturating_sub(self.cost(Obtained::Saved, costs))
    }

    pub(crate) fn cost(&self, obtained: Obtained, costs: &CostModel) -> Duration {
        match obtained {
            Obtained::Cold => self.boot.unwrap_or(costs.boot),
            Obtained::Saved | Obtained::Checkpoint => self.restore.unwrap_or(costs.restore),
            Obtained::Paused => self.resume.unwrap_or(costs.resume),
        }
    }
}

impl Usage {
    pub(crate) fn measure_saving(&mut self, size_mib: u64, took: Duration) {
        smooth(
            &mut self.saving_per_gib,
            crate::hosts::scaled(took, 1024.0 / size_mib.max(1) as f64).min(SLOWEST_SAVING),
        );
    }
    pub(crate) fn app_mut(&mut self, app: &App) -> &mut AppUsage {
        self.apps.entry(app.digest.clone()).or_insert_with(|| AppUsage::new(app))
    }

    pub(crate) fn image_mut(&mut self, name: &Name) -> &mut ImageUsage {
        self.images.entry(name.clone()).or_default()
    }

    pub(crate) fn count_replica(&mut self, digest: &Name, change: i32) {
        if let Some(app) = self.apps.get_mut(digest) {
            app.replicas = app.replicas.saturating_add_signed(change);
        }
    }

    pub(crate) fn count_queued(&mut self, stack: &[App], change: i32) {
        self.queued = self.queued.saturating_add_signed(change);
        for app in stack {
            let app = self.app_mut(app);
            app.queued = app.queued.saturating_add_signed(change);
        }
    }
}
