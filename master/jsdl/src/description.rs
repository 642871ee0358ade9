//! One job, whatever kind of document it was read from.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::setup::{Dialect, OwnShape, Setup};
use topcluster_model::{Closeness, Dependency, NodeKind, OpenShape, Shape};

use crate::Sizing;

/// A value with the line it came from, so that the site can point at it when it refuses a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Located<T> {
    pub value: T,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobDescription {
    pub name: Option<String>,
    /// The account that the scheduler bills.
    pub project: Option<Located<String>>,
    pub queue: Option<Located<String>>,
    pub application: Option<Located<Application>>,
    pub command: Command,
    pub resources: Resources,
    /// With it, the shape in `resources` is replaced at submission.
    #[serde(skip)]
    pub sizing: Option<Sizing>,
    /// Whether a fault of the site may start the job again.
    pub rerunnable: bool,
    /// Whether the site's default overrides that.
    #[serde(skip)]
    pub leaves_rerun_to_site: bool,
    pub closeness: Closeness,
    pub setup: Setup,
    /// Jobs that must have ended before this one is queued.
    pub dependencies: Vec<Located<Dependency>>,
    /// The same from a directive, whose ids may be the scheduler's.
    pub order: Option<Located<crate::Order>>,
    /// Whether it waits to be released.
    pub held: bool,
    /// What the document tells the scheduler and we do not interpret.
    pub directives: Vec<Located<Directive>>,
    /// What the document requires and this release cannot honour. Such a job is read, but not run.
    pub unsupported: Vec<Located<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    pub name: String,
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Absent when the application's template names the program.
    pub executable: Option<String>,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub working_directory: Option<String>,
    pub input: Option<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    /// The account that the document expects to run as.
    pub user: Option<Located<String>>,
    /// The primary group that it expects.
    pub group: Option<Located<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub shape: Located<Shape>,
    /// Per node for `Shape::Nodes`, per core for `Shape::Cores`.
    pub memory_mib: Option<Located<u64>>,
    pub wall_time: Option<Located<Duration>>,
    /// `OperatingSystemVersion`, in lower case, such as `debian-13`.
    pub os: Option<Located<String>>,
    /// As `uname -m` prints it.
    pub architecture: Option<Located<String>>,
    /// The only hosts that the job may use.
    pub hosts: Option<Located<Vec<String>>>,
    pub node_kind: Option<Located<NodeKind>>,
    pub exclusive: bool,
    pub excluded_hosts: Vec<String>,
    /// How the scheduler is to group the cores into tasks.
    pub cores_per_task: Option<u32>,
    pub gpus_per_node: Option<Located<u32>>,
    /// What made `node_kind` physical, such as `--gres`.
    pub bare_metal_for: Option<String>,
    /// A script's. On its own scheduler, it replaces `shape` and `memory_mib`.
    pub as_written: Option<AsWritten>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsWritten {
    pub shape: OwnShape,
    /// The job has at least these nodes, and one of them at least these cores.
    pub likely: Shape,
    pub open: OpenShape,
    /// The fewest in all.
    pub cores: u64,
    /// For each of `open.memory_per`.
    pub memory_mib: Option<u64>,
    /// Whether it may have other hosts beside the named ones.
    pub may_add_hosts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directive {
    pub dialect: Dialect,
    /// Arguments for `sbatch` or `qsub`.
    pub words: Vec<String>,
    /// Whether the job is the same without it, as when it only asks for mail.
    pub optional: bool,
    /// The same for the other scheduler.
    pub translation: Option<Vec<String>>,
}

impl<T> Located<T> {
    /// For a value that stands on no line of a document.
    pub fn nowhere(value: T) -> Self {
        Self { value, line: 0 }
    }
}

impl Application {
    /// From `name` or `name/version`.
    pub fn labelled(label: &str) -> Self {
        let (name, version) = label.split_once('/').map_or((label, None), |(n, v)| (n, Some(v)));
        Self { name: name.into(), version: version.map(Into::into) }
    }
}

/// Asks for one core, and has nothing to run.
impl Default for JobDescription {
    fn default() -> Self {
        Self {
            name: None,
            project: None,
            queue: None,
            application: None,
            command: Command::default(),
            resources: Resources::default(),
            sizing: None,
            rerunnable: true,
            leaves_rerun_to_site: false,
            closeness: Closeness::default(),
            setup: Setup::default(),
            dependencies: Vec::new(),
            order: None,
            held: false,
            directives: Vec::new(),
            unsupported: Vec::new(),
        }
    }
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            shape: Located::nowhere(Shape::Nodes { nodes: 1, cores_each: 1 }),
            memory_mib: None,
            wall_time: None,
            os: None,
            architecture: None,
            hosts: None,
            node_kind: None,
            exclusive: false,
            excluded_hosts: Vec::new(),
            cores_per_task: None,
            gpus_per_node: None,
            bare_metal_for: None,
            as_written: None,
        }
    }
}
