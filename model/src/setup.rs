//! What a job asks of its nodes beyond a command. Documents say it, and the node agent does it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::staging::Transfer;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub script: Option<Script>,
    pub spmd: Option<Spmd>,
    pub terminal: Option<Terminal>,
    /// Each by its option of `prlimit`, such as `stack`.
    pub limits: Vec<(String, u64)>,
    /// The payload's primary group, if not the owner's own.
    pub group: Option<String>,
    pub file_systems: Vec<FileSystem>,
    /// Values that are paths within a file system, with its place in `file_systems`.
    pub rooted: Vec<(Slot, usize)>,
    /// What must be free in the working directory of each node.
    pub disk_bytes: u64,
    pub staging: Vec<Transfer>,
}

/// A batch script. The payload's executable is its interpreter, and the names of the payload's
/// input and output files are patterns as `sbatch` has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    pub text: String,
    pub dialect: Dialect,
    /// What follows the interpreter on the `#!` line.
    pub interpreter_option: Option<String>,
    /// The submitter's variables, which yield to the scheduler's and the applications'.
    pub inherited: Vec<(String, String)>,
    pub umask: Option<u32>,
    /// Whether the output files are the scheduler's default and not the script's choice.
    pub default_output: bool,
    pub append: bool,
    pub warning: Option<TimeWarning>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    #[default]
    Slurm,
    Pbs,
}

/// A signal some time before the wall time runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeWarning {
    pub signal: u8,
    pub ahead: Duration,
    /// Otherwise it is for the parallel steps that the script has started.
    pub to_script: bool,
}

/// Many copies of the payload, started by `mpiexec`. What is absent follows from the cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spmd {
    pub processes: Option<u32>,
    pub per_host: Option<u32>,
    pub threads: Option<u32>,
}

/// The payload runs on a pseudo-terminal, which starts with this size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
}

/// From a user's terminal to the job's. With neither field, it says that the user is still there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TerminalInput {
    /// Counts from 1, so that a repeat is recognised.
    pub number: u64,
    pub typed: Vec<u8>,
    pub size: Option<Terminal>,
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
