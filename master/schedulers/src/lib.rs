//! Batch scheduler drivers behind one trait.

mod batch;
mod commands;
mod error;
mod local;
mod locks;
mod narrowing;
mod owner;
mod pbs;
mod resolve;
mod scheduler;
mod slurm;
mod sudo;
mod waiting;

pub use local::Local;
pub use pbs::{Pbs, PbsSettings};
pub use scheduler::{
    EndMail, GuestNode, InnerRequest, KeeperCommand, PlaceholderRequest, Restart, Scheduler, Trim,
};
pub use slurm::{Slurm, SlurmSettings};
