//! Runs a job on a node: as the keeper on a host, or for the guest agent in a VM.

mod directory;
mod entrance;
mod environment;
mod error;
mod event_loop;
mod file_names;
mod file_systems;
mod host_commands;
mod host_tasks;
mod host_words;
mod job;
mod lasting;
mod layout;
mod listener;
mod node;
mod options;
mod payload;
mod program;
mod reception;
mod script;
mod shared_paths;
mod signal_step;
mod signals;
mod spawn;
mod staging;
mod streams;
mod transfers;

pub(crate) use event_loop::{in_guest, keep};
pub(crate) use file_names::expand as expand_pattern;
pub(crate) use layout::{compress, expand};
pub(crate) use options::Keep;
