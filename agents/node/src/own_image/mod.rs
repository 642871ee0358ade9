//! What a job sees of its own image inside a VM, and how its system becomes the next one.

mod config;
mod environment;
mod save;
pub(crate) mod systemd;

pub(crate) use config::{Accounts, config, is_in_use, keep_config};
pub(crate) use environment::{changes, override_from};
pub(crate) use save::{NotSaved, save, should_save};
