//! One job, whatever kind of document it was read from.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use topcluster_model::setup::{OwnShape, Setup};
use topcluster_model::sizing::Request;
use topcluster_model::{
    Closeness, Dependency, ImageSource, NodeKind, OpenShape, SchedulerKind, Shape,
};
use topcluster_xml::Element;

use crate::order::Order;

/// A value with the line it came from, so that the site can point at it when it refuses a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Located<T> {
    pub value: T,
    pub line: u32,
}

/// The default asks for one core, and has nothing to run.
#[derive(Clone, Debug, PartialEq, SmartDefault, Serialize, Deserialize)]
pub struct JobDescription {
    pub name: Option<String>,
    pub project: Option<Located<String>>,
    pub queue: Option<Located<String>>,
    /// In the order in which their environments apply.
    pub applications: Vec<Located<Application>>,
    pub command: Command,
    pub resources: Resources,
    /// If this is present, the shape in `resources` is replaced at submission.
    #[serde(skip)]
    pub sizing: Option<Sizing>,
    /// Whether a fault of the site may start the job again.
    #[default(true)]
    pub rerunnable: bool,
    /// Whether the site's default overrides `rerunnable`.
    #[serde(skip)]
    pub leaves_rerun_to_site: bool,
    pub closeness: Closeness,
    pub setup: Setup,
    /// Jobs that must have ended before this one is queued.
    pub dependencies: Vec<Located<Dependency>>,
    /// Dependencies from a directive, whose ids may be the scheduler's.
    pub order: Option<Located<Order>>,
    /// Whether the job is held until a user releases it.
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
    /// The primary group that the document expects.
    pub group: Option<Located<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, SmartDefault, Serialize, Deserialize)]
pub struct Resources {
    #[default(Located::nowhere(Shape::Nodes { nodes: 1, cores_each: 1 }))]
    pub shape: Located<Shape>,
    /// Per node for `Shape::Nodes`, per core for `Shape::Cores`.
    pub memory_mib: Option<Located<u64>>,
    pub wall_time: Option<Located<Duration>>,
    /// `OperatingSystemVersion`, in lower case, such as `debian-13`.
    pub os: Option<Located<String>>,
    /// The submitter's own, in the place of `os`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Located<ImageSource>>,
    /// Present if the job is to be root in its VMs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Located<bool>>,
    pub resumable: Option<Located<topcluster_model::Resumability>>,
    /// Other machines connect to the job's nodes, at ports that are not known beforehand.
    #[serde(skip)]
    pub takes_connections: bool,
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
    /// A script's own request. On the script's scheduler, it replaces `shape` and `memory_mib`.
    pub as_written: Option<AsWritten>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsWritten {
    pub shape: OwnShape,
    /// The job has at least these nodes, and one of them at least these cores.
    pub likely: Shape,
    pub open: OpenShape,
    /// The fewest cores that the job can get in all.
    pub cores: u64,
    /// The memory for each unit of `open.memory_per`.
    pub memory_mib: Option<u64>,
    /// Whether the job may get other hosts besides the named ones.
    pub may_add_hosts: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directive {
    pub dialect: SchedulerKind,
    pub words: Vec<String>,
    /// Whether the job runs the same without the directive, as when that only asks for mail.
    pub optional: bool,
    /// The equivalent arguments for the other scheduler.
    pub translation: Option<Vec<String>>,
}

impl<T> Located<T> {
    pub fn nowhere(value: T) -> Self {
        Self { value, line: 0 }
    }
}

impl Application {
    /// Reads `name` or `name/version`.
    pub fn labelled(label: &str) -> Self {
        match label.split_once('/').filter(|(name, _)| !name.is_empty()) {
            Some((name, version)) => {
                let version = Some(version.trim()).filter(|it| !it.is_empty());
                Self { name: name.trim().into(), version: version.map(Into::into) }
            }
            None => Self { name: label.trim().into(), version: None },
        }
    }

    /// Reads labels with commas between them.
    pub fn listed(labels: &str, line: u32) -> Vec<Located<Self>> {
        let labels = labels.split(',').map(str::trim).filter(|label| !label.is_empty());
        labels.unique().map(|label| Located { value: Self::labelled(label), line }).collect()
    }
}

impl fmt::Display for Application {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, "/{version}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sizing {
    pub line: u32,
    /// The request counts processes, each of which has `threads` cores.
    pub request: Request,
    pub threads: NonZeroU32,
    pub parameters: Vec<Located<(String, f64)>>,
    /// The `<metapl>` element, not yet validated. Absent if the application's template has the model.
    pub model: Option<Element>,
    /// The memory of the whole job, if the document gives no memory for each node.
    pub total_memory_mib: Option<u64>,
}

impl Sizing {
    pub fn apply(&self, resources: &mut Resources, nodes: u32, processes_each: u32) {
        resources.shape.value =
            Shape::Nodes { nodes, cores_each: processes_each * self.threads.get() };
        if let (Some(total), Some(memory)) = (self.total_memory_mib, &mut resources.memory_mib) {
            memory.value = total.div_ceil(nodes.into());
        }
    }
}
