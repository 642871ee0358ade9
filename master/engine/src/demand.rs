//! What the engine knows of a job. The command it runs stays with the driver.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_addl::Platform;
use topcluster_model::{
    Baseline, Closeness, Image, ImageSource, Name, NodeKind, OpenShape, Per, Shape,
};

use crate::checkpoint::{Checkpoint, Resumable};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub owner: Name,
    pub purpose: Purpose,
    pub shape: Shape,
    /// With it, `shape` is only a likely outcome, and the job uses all that it is given.
    #[serde(default)]
    pub open_shape: Option<OpenShape>,
    /// For each of what `memory_per` names.
    pub memory_mib: Option<u64>,
    pub wall_time: Option<Duration>,
    pub exclusive: bool,
    pub rerunnable: bool,
    pub needs: Arc<Needs>,
    /// Shared by the jobs to which the scheduler applies the same limits. Lanes take turns, so
    /// that jobs which cannot start keep no others from the scheduler.
    #[serde(default)]
    pub lane: Name,
    /// Whether it is a batch script whose placeholder the scheduler times and requeues as it would the
    /// script itself. Any other payload is timed by its node.
    #[serde(default)]
    pub is_batch_job: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumable: Option<Arc<Resumable>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Payload,
    /// Only obtain the nodes and deploy, at low priority, so that later jobs find them warm.
    Prepare,
}

/// What each of a job's nodes must be. Many jobs have the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    pub os: Option<Name>,
    pub architecture: Option<Name>,
    pub hosts: Option<Vec<Name>>,
    /// One, or several with commas between them.
    pub queue: Option<Name>,
    pub node_kind: Option<NodeKind>,
    pub closeness: Closeness,
    /// The owner's, of those to which some image is restricted, or what else the job asks for.
    pub groups: Vec<Name>,
    /// The job's applications, each after all that it requires. Those without a template come last.
    pub stack: Vec<App>,
    /// The owner's own, which runs on the kernel of one of the site's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
    /// Other machines connect to the nodes, so a VM must be on a bridge.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_connections: bool,
    /// A resumable job's VMs are the same on every host that it may come to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct App {
    /// Of the resolved template: the application's identity.
    pub digest: Name,
    /// `name/version`.
    pub label: Name,
    pub requires: Vec<Name>,
    /// Whether the job names it although another of its applications requires it.
    #[serde(default)]
    pub is_named_dependency: bool,
    /// As declared. The installed size replaces it.
    pub size_mib: u64,
    pub compiles: bool,
    /// Where it can be installed by root, as in a guest.
    pub platforms: Vec<Platform>,
    /// Whether it can be installed there by the build account too, as on a host.
    pub unprivileged_platforms: Vec<Platform>,
}

impl Demand {
    /// The one from which the job goes on.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.resumable.as_ref()?.from.as_ref()
    }
    pub fn memory_per(&self) -> Per {
        self.open_shape.map_or(self.shape.memory_per(), |open| open.memory_per)
    }

    /// How many cores `memory_mib` is for.
    pub(crate) fn cores_per_memory(&self) -> u32 {
        match self.memory_per() {
            Per::Node => self.shape.least_per_host(),
            Per::Cores(each) => each,
        }
    }
}

impl Needs {
    /// Those of the stack that the job names.
    pub fn applications(&self) -> impl Iterator<Item = &App> + Clone {
        let is_required = |app: &App| self.stack.iter().any(|it| it.requires.contains(&app.digest));
        self.stack.iter().filter(move |app| app.is_named_dependency || !is_required(app))
    }

    /// These applications and all that they require, in the order of the stack.
    pub(crate) fn with_requirements<'a>(
        &'a self,
        apps: impl IntoIterator<Item = &'a App>,
    ) -> Vec<&'a App> {
        let mut wanted: Vec<&Name> = apps.into_iter().map(|app| &app.digest).collect();
        let mut found = Vec::new();
        for app in self.stack.iter().rev() {
            if wanted.contains(&&app.digest) {
                wanted.extend(&app.requires);
                found.push(app);
            }
        }
        found.reverse();
        found
    }

    /// Whether the job can take over its guests' kernels, or has made what they mount.
    pub(crate) fn is_untrusted(&self) -> bool {
        self.root || self.image.is_some()
    }

    pub(crate) fn may_use(&self, image: &Image) -> bool {
        image.groups.is_empty() || image.groups.iter().any(|group| self.groups.contains(group))
    }

    pub(crate) fn accepts_os(&self, os: &Name) -> bool {
        self.os.as_ref().is_none_or(|wanted| wanted == os)
    }
}
