//! The HTTP API and the dashboard.

mod applications;
mod authentication;
mod backup;
mod body;
mod cache;
mod caller;
mod connections;
mod cross_site;
mod dashboard;
mod dependencies;
mod error;
mod files;
mod groups;
mod hosts;
mod jobs;
mod lapse;
mod listing;
mod logs;
mod monitoring;
mod munge;
mod naming;
mod openapi;
mod rerun;
mod router;
mod services;
mod shell;
mod software;
mod submit;
mod terminal;
#[cfg(test)]
mod tests;
pub(crate) mod tls;
mod tokens;
mod usage;

pub(crate) use connections::{Peer, serve_network, serve_socket};
use error::ApiError;
pub(crate) use router::routes;
