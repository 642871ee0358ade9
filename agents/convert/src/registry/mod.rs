//! Pulls from a registry, as the job's owner would.
//!
//! The client is our own because `oci-client` reads manifests and tokens of any length into memory,
//! takes proxies and authorities from the environment of the process, and cannot redeem the identity
//! tokens that some `docker login`s store.

mod challenge;
mod helper;
mod login;
mod network;
mod pull;
mod session;
mod trust;

pub(crate) use pull::Registry;
