//! The HTTP API and the dashboard.

mod applications;
mod audit;
mod authentication;
mod backup;
mod body;
mod bundles;
mod cache;
mod caller;
mod connections;
mod credential;
mod cross_site;
mod dashboard;
mod dependencies;
mod error;
mod files;
mod groups;
mod hosts;
mod images;
mod jobs;
mod lapse;
mod listing;
mod logs;
mod masters;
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
mod tokens;
mod usage;

pub(crate) use connections::{Origin, Peer, accept_local, answer, serve_network, serve_socket};
use error::ApiError;
pub(crate) use router::routes;
