//! What a job asks of its nodes beyond a command. Documents say it, and the node agent does it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Per;
use crate::staging::Transfer;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub script: Option<Script>,
    pub spmd: Option<Spmd>,
    pub terminal: Option<Terminal>,
    /// Each by its option of `prlimit`, such as `stack`.
    pub limits: Vec<(String, u64)>,
    pub file_systems: Vec<FileSystem>,
    /// Values that are paths within a file system, with its place in `file_systems`.
    pub rooted: Vec<(Slot, usize)>,
    /// What must be free in the working directory of each node.
    pub disk_bytes: u64,
    pub staging: Vec<Transfer>,
    /// Whether the members of its sweep must not follow each other in one hold.
    pub own_hold: bool,
}

/// A batch script. The payload's executable is its interpreter, and the names of the payload's
/// input and output files are patterns as `sbatch` has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    /// With its bytes escaped.
    pub text: String,
    pub dialect: Dialect,
    /// What follows the interpreter on the `#!` line.
    pub interpreter_option: Option<String>,
    /// The submitter's variables, which yield to the scheduler's and the applications'.
    pub inherited: Vec<(String, String)>,
    /// What the master knows of the job, for nodes on which no scheduler has set these variables.
    pub fallbacks: Vec<(String, String)>,
    pub umask: Option<u32>,
    /// The submitter's soft limits, by their names in `slurm.conf`.
    pub limits: BTreeMap<String, u64>,
    /// Which of them go with the job, unless that is left to the site.
    pub propagated: Option<Vec<String>>,
    /// The `--export` with which Slurm builds the variables below the submitter's, unless `ALL`.
    pub export: Option<String>,
    pub tasks: Tasks,
    /// Whether the output files are the scheduler's default and not the script's choice.
    pub default_output: bool,
    pub append: bool,
    pub warning: Option<TimeWarning>,
    /// The payload has it too, unless the scheduler keeps the time.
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
    /// Whether it reads the id that its array has in the scheduler.
    pub fn uses_array_id(&self) -> bool {
        ["SLURM_ARRAY_JOB_ID", "PBS_ARRAY_ID"].iter().any(|name| self.text.contains(name))
    }
}

/// What a job asks of the scheduler beyond cores, memory and time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldOptions {
    /// Arguments for the site's own `sbatch` or `qsub`, from directives that we do not interpret.
    pub arguments: Vec<String>,
    /// As in `Script`.
    pub export: Option<String>,
    pub gpus_per_node: Option<u32>,
    /// It divides the cores, and those of one task must lie on one host.
    pub cores_per_task: Option<u32>,
    /// With it, the driver adds no count of nodes, tasks or cores.
    pub own_shape: Option<OwnShape>,
    /// Absent if it follows from the shape.
    pub memory_per: Option<Per>,
}

/// A script's own request for nodes and cores, which its scheduler gets unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OwnShape {
    /// Arguments for `sbatch`.
    Slurm(Vec<String>),
    Pbs(Select),
}

/// Equal chunks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Select {
    pub count: u32,
    pub cores: u32,
    /// `mpiprocs`.
    pub processes: Option<u32>,
    /// `ompthreads`.
    pub threads: Option<u32>,
    /// Those that only the site knows, such as `interconnect=any`.
    pub site_resources: Vec<(String, String)>,
    /// Empty for the server's default.
    pub place: String,
}

impl OwnShape {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Slurm(_) => Dialect::Slurm,
            Self::Pbs(_) => Dialect::Pbs,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    #[default]
    Slurm,
    Pbs,
}

impl Dialect {
    /// The variable that holds the job's id.
    pub fn id_variable(self) -> &'static str {
        match self {
            Self::Slurm => "SLURM_JOB_ID",
            Self::Pbs => "PBS_JOBID",
        }
    }
}

/// A signal some time before the wall time runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeWarning {
    pub signal: u8,
    pub ahead: Duration,
    /// Otherwise it is for the parallel steps that the script has started.
    pub to_script: bool,
    /// The time after the signal may overlap a reservation.
    #[serde(default)]
    pub may_overlap: bool,
}

/// Many copies of the payload, started by `mpiexec`. What is absent follows from the cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spmd {
    pub processes: Option<u32>,
    pub per_host: Option<u32>,
    pub threads: Option<u32>,
}

/// The payload's input and output are a user's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terminal {
    /// Without it, the payload gets pipes and no pseudo-terminal.
    pub size: Option<WindowSize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// What a user does at a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalInput {
    Typed(Vec<u8>),
    Resized(WindowSize),
    /// Nothing more will be typed.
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

/// One of the payload's values.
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
