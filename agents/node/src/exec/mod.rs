//! `exec`: runs a command of the scheduler's job on the node that has the software that it names.
//!
//! ```text
//! ask the host agent --> adopted: start the keepers --> visit the keeper --> on bare metal: run it
//!         ^          \-> the job has a keeper here --/         |        \-> in a VM: stand in for it
//!         +------------ the nodes are leaving ------------------+
//! ```

mod command;
mod error;
mod job;
mod keepers;
mod nodes;
mod options;
mod run;

pub(crate) use options::starts_with_exec;
pub use options::{Exec, split_interpreter_line};
pub(crate) use run::{check, exec};
