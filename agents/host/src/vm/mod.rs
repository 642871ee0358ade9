//! One VM: its domain, its files and the link to its guest.

mod binding;
mod board;
mod cloning;
mod confinement;
mod console;
mod creation;
mod dir;
mod domain_logs;
mod domain_xml;
mod error;
pub(crate) mod failed;
mod guest;
mod instance;
mod key_disk;
mod known_hosts;
mod layout;
mod lifecycle;
mod loading;
mod network;
mod pinning;
mod pool;
mod record;
mod remains;
mod resizing;
mod saving;
mod state;
mod tsc;

pub(crate) use dir::VmDir;
pub(crate) use domain_logs::DomainLogs;
pub(crate) use error::VmError;
pub(crate) use instance::probe;
pub(crate) use lifecycle::drive;
pub(crate) use remains::sweep_remains;
pub(crate) use state::Vm;
