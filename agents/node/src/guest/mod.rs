//! The node agent inside a VM.

mod account;
mod agent;
mod attached;
mod disk;
mod enrolment;
mod error;
mod etc;
mod first_process;
mod free_pages;
mod host;
mod key_disk;
mod machine;
mod network;
mod outside;
mod overlay;
mod port;
mod size;
mod spare;
mod tenancy;
mod tuning;
mod wipe;
mod worker;

pub(crate) use agent::serve;
pub(crate) use spare::await_owner;
