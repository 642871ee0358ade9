//! What a job asks of its nodes beyond a command. Documents say it, and the node agent does it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::scheduler::SchedulerKind;
use crate::staging::Transfer;
use crate::terms::Per;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub script: Option<Script>,
    pub spmd: Option<Spmd>,
    pub terminal: Option<Terminal>,
    /// Resource limits, named by their options of `prlimit`, such as `stack`.
    pub limits: Vec<(String, u64)>,
    pub file_systems: Vec<FileSystem>,
    /// The values that are relative to a file system, each with its index in `file_systems`.
    pub rooted: Vec<(Slot, usize)>,
    /// The space that must be free in the working directory of each node.
    pub disk_bytes: u64,
    pub staging: Vec<Transfer>,
    /// Whether each member of the array needs an allocation of its own.
    #[serde(rename = "own_hold")]
    pub own_allocation: bool,
    /// The absolute path to which rank 0's system is written when the payload has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save_image: Option<String>,
    /// The ports of the job's VMs that their hosts serve.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<u16>,
}

/// The command in a VM that runs its own image's entry point.
pub const ENTRYPOINT_COMMAND: &str = "/run/topcluster/commands/entrypoint";

/// A batch script. The payload's executable is its interpreter, and the names of the payload's
/// input and output files are patterns as `sbatch` has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    /// The script's bytes, encoded by `escaping::escape`.
    pub text: String,
    pub dialect: SchedulerKind,
    /// What follows the interpreter on the `#!` line.
    pub interpreter_option: Option<String>,
    /// The submitter's variables. Those of the scheduler and of applications override them.
    pub inherited: Vec<(String, String)>,
    /// What the master knows of the job, for nodes on which no scheduler has set these variables.
    pub fallbacks: Vec<(String, String)>,
    pub umask: Option<u32>,
    /// The submitter's soft limits, by their names in `slurm.conf`.
    pub limits: BTreeMap<String, u64>,
    /// The names of the limits that apply to the job. If absent, the site decides.
    pub propagated: Option<Vec<String>>,
    /// The `--export` from which Slurm builds the base environment. It is absent for `ALL`.
    pub export: Option<String>,
    pub tasks: Tasks,
    /// Whether the output files are the scheduler's default and not the script's choice.
    pub default_output: bool,
    pub append: bool,
    pub warning: Option<TimeWarning>,
    /// The script's time limit, which the payload has too unless the scheduler enforces it.
    pub wall_time: Option<Duration>,
}

/// What a script says of its tasks, for nodes on which its scheduler has not laid them out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tasks {
    pub all: Option<u32>,
    pub per_node: Option<u32>,
    pub cores_each: Option<u32>,
}

impl Script {
    /// Whether the script reads the id that its array has in the scheduler.
    pub fn uses_array_id(&self) -> bool {
        ["SLURM_ARRAY_JOB_ID", "PBS_ARRAY_ID"].iter().any(|name| self.text.contains(name))
    }
}

/// What a job asks of the scheduler beyond cores, memory and time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerOptions {
    /// Arguments for the site's own `sbatch` or `qsub`, from directives that we do not interpret.
    pub arguments: Vec<String>,
    /// The same as `Script::export`.
    pub export: Option<String>,
    pub gpus_per_node: Option<u32>,
    /// This divides the number of cores, and the cores of one task must lie on one host.
    pub cores_per_task: Option<u32>,
    /// If this is present, the driver adds no count of nodes, tasks or cores.
    pub own_shape: Option<OwnShape>,
    /// What the memory is counted by. It is absent if it follows from the shape.
    pub memory_per: Option<Per>,
}

/// A script's own request for nodes and cores, which its scheduler gets unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OwnShape {
    Slurm(Vec<String>),
    Pbs(Select),
}

/// A PBS `select` of equal chunks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Select {
    pub count: u32,
    pub cores: u32,
    /// `mpiprocs`.
    pub processes: Option<u32>,
    /// `ompthreads`.
    pub threads: Option<u32>,
    /// Resources that only the site defines, such as `interconnect=any`.
    pub site_resources: Vec<(String, String)>,
    /// PBS's `place`, or empty for the server's default.
    pub place: String,
}

impl OwnShape {
    pub fn dialect(&self) -> SchedulerKind {
        match self {
            Self::Slurm(_) => SchedulerKind::Slurm,
            Self::Pbs(_) => SchedulerKind::Pbs,
        }
    }
}

/// A signal some time before the wall time runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeWarning {
    pub signal: u8,
    pub ahead: Duration,
    /// Whether the signal goes to the script, and not to the parallel steps that it has started.
    pub to_script: bool,
    /// The time after the signal may overlap a reservation.
    #[serde(default)]
    pub may_overlap: bool,
}

/// Copies of the payload that `mpiexec` starts. Absent counts follow from the cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spmd {
    pub processes: Option<u32>,
    pub per_host: Option<u32>,
    pub threads: Option<u32>,
}

/// Connects the payload's input and output to a user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terminal {
    /// Without a size, the payload gets pipes and no pseudo-terminal.
    pub size: Option<WindowSize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalInput {
    Typed(Vec<u8>),
    Resized(WindowSize),
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSystem {
    pub name: String,
    pub mount: Mount,
    pub free_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mount {
    At(String),
    Home,
    /// A directory that is made for the job and removed with it.
    Private,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    Executable,
    Argument(usize),
    Variable(String),
    WorkingDirectory,
    Input,
    Output,
    Error,
}
