//! The node agent: keeps allocations, installs applications and runs payloads.
//!
//! It is linked statically and copied into guests, so nothing here may look up a user or a host
//! through NSS.

mod admin_shell;
mod backlog;
mod chunks;
mod cli;
mod error;
mod guest;
mod install;
mod limits;
mod log;
mod overflow;
mod own_command;
mod processes;
mod remote;
mod runner;
mod service;
mod share;
mod steps;
mod sync;
mod terminal;
mod uplink;

pub use cli::main;
pub use limits::own_limits;
