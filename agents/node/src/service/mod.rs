//! Long-running services on a node.

mod component;
mod http;
mod instance;
mod meter;
mod proxy;
mod relay;
mod shared;
mod supervisor;
mod usage;

pub(crate) use relay::make_payload;
pub(crate) use supervisor::{Supervise, supervise};
