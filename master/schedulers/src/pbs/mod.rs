//! OpenPBS, through its commands.

mod adopted;
mod batch;
mod chunks;
mod client;
mod conf;
mod control;
#[cfg(test)]
mod corpus;
mod doctor;
mod driver;
mod enrolment;
mod guests;
mod host_sets;
mod inventory;
mod jobs;
mod names;
mod placement;
mod records;
mod settings;

pub use driver::Pbs;
pub use settings::PbsSettings;
