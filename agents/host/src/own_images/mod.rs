//! Users' own images on this host: how they are converted, kept and passed on to other hosts.

mod cache;
mod copying;
mod provider;
mod worker;

pub(crate) use cache::Cache;
pub(crate) use provider::Provider;
pub(crate) use worker::{WORKER_COMMAND, work};
