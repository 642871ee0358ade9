//! Users' own images on this host: how they are converted, copied from other hosts and kept.

mod cache;
mod provider;
mod worker;

pub(crate) use cache::Cache;
pub(crate) use provider::Provider;
pub(crate) use worker::{WORKER_COMMAND, work};
