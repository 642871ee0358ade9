//! Slurm, through its commands.

mod account;
mod batch;
mod client;
mod control;
mod dependencies;
mod doctor;
mod driver;
mod guest_config;
mod guests;
mod hostlist;
mod inventory;
mod jobs;
mod marks;
mod placement;
mod reservation;
mod rules;
mod running;
mod settings;
mod squeue;

pub use driver::Slurm;
pub use settings::SlurmSettings;
