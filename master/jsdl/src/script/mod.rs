//! Batch scripts: their `#SBATCH` or `#PBS` lines, and what the scheduler would do around them.

mod as_written;
mod batch;
mod command_line;
mod directives;
mod hosts;
mod in_vm;
mod inheritance;
mod mail;
mod pbs;
mod reader;
mod sbatch_arguments;
mod slurm;
mod slurm_options;
mod software;
mod values;

pub(crate) use batch::Batch;
pub(crate) use command_line::CommandLine;
pub use command_line::sbatch_options;
pub(crate) use directives::{is_script, read};
pub(crate) use in_vm::differences_in_a_vm;
pub use values::memory_mib;
