//! What a cached application or VM is worth. The one with the lowest score is evicted first.
//!
//! The paper values an application at `D * P / M` (equation 4): the cost of deploying it, times
//! the chance that a request is for it (equation 2), over its replicas. A VM is worth the sum of
//! its applications (equation 1). The adaptive policy lets old requests fade, counts those in the
//! queue, adds the boot that a VM saves, and divides by the room taken.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use topcluster_model::Name;

use super::{ImageUsage, Requests};
use crate::hosts::{CachedImage, InstalledApp};
use crate::{CachePolicy, Engine, Time, Vm};

/// A VM mostly serves the jobs of one owner, and those come in bursts. A VM that has
/// been idle this long scores half.
const BURST: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub struct AppValue {
    pub label: Name,
    pub deploy_seconds: f64,
    pub probability: f64,
    /// This includes the copy that is being valued.
    pub replicas: u32,
    /// Seconds that this copy is expected to save the next job.
    pub value: f64,
    pub score: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VmValue {
    pub apps: Vec<AppValue>,
    /// The part of `value` that comes from not having to boot.
    pub boot_value: f64,
    pub value: f64,
    pub score: f64,
}

impl fmt::Display for CachePolicy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl Engine {
    pub fn app_value(&self, copy: &InstalledApp) -> AppValue {
        let usage = self.usage.apps.get(&copy.digest);
        let deploy_seconds =
            usage.map_or(0.0, |app| app.deploy_cost(&self.config.costs).as_secs_f64());
        let probability = usage.map_or(0.0, |app| self.probability(&app.requests, app.queued));
        let replicas = usage.map_or(1, |app| app.replicas.max(1));
        let value = deploy_seconds * probability / f64::from(replicas);
        AppValue {
            label: usage.map_or(&copy.digest, |app| &app.label).clone(),
            deploy_seconds,
            probability,
            replicas,
            value,
            score: self.score(value, copy.size_mib, copy.last_used),
        }
    }

    pub fn vm_value(&self, vm: &Vm) -> VmValue {
        let apps: Vec<_> = vm.apps.iter().map(|copy| self.app_value(copy)).collect();
        let image = self.usage.images.get(&vm.kind.image);
        let boot_value = match (self.config.policy, image) {
            (CachePolicy::Adaptive, Some(image)) => self.boot_value(image),
            _ => 0.0,
        };
        let value = apps.iter().fold(boot_value, |sum, app| sum + app.value);
        let size_mib = vm.kind.memory_mib.saturating_add(vm.apps_mib());
        let is_adaptive = self.config.policy == CachePolicy::Adaptive;
        let bursts =
            if is_adaptive { (self.now - vm.last_used).div_duration_f64(BURST) } else { 0.0 };
        VmValue {
            apps,
            boot_value,
            value,
            score: self.score(value / (1.0 + bursts), size_mib, vm.last_used),
        }
    }

    /// A cached image is valued as an application is, with its conversion for the deployment.
    pub(super) fn image_score(&self, copy: &CachedImage, replicas: usize) -> f64 {
        let by_size = || self.config.costs.handling_per_mib.mul_f64(copy.size_mib as f64);
        let seconds = copy.cost.unwrap_or_else(by_size).as_secs_f64();
        let value = seconds * self.probability(&copy.requests, 0) / replicas.max(1) as f64;
        self.score(value, copy.size_mib, copy.last_used)
    }

    fn boot_value(&self, image: &ImageUsage) -> f64 {
        image.boot_saving(&self.config.costs).as_secs_f64() * self.probability(&image.requests, 0)
            / f64::from(image.replicas.max(1))
    }

    fn probability(&self, requests: &Requests, queued: u32) -> f64 {
        let share = |part: f64, whole: f64| if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 };
        let all = &self.usage.requests;
        if self.config.policy != CachePolicy::Adaptive {
            return share(requests.count(), all.count());
        }
        let decayed =
            |requests: &Requests| requests.decayed_at(self.now, self.config.demand_half_life);
        let recent = share(decayed(requests), decayed(all));
        // A queued job is certain to come, so it weighs as much as all of history.
        recent + (1.0 - recent) * share(queued.into(), f64::from(self.usage.queued) + 1.0)
    }

    fn score(&self, value: f64, size_mib: u64, last_used: Time) -> f64 {
        match self.config.policy {
            CachePolicy::Adaptive => value * 1024.0 / size_mib.max(1) as f64,
            CachePolicy::Value => value,
            CachePolicy::Lru => -(self.now - last_used).as_secs_f64(),
        }
    }
}
