//! Lets a task in a guest reach the PMIx server that Slurm runs for it on the host.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;

use crate::steps::Environment;

/// Each version of PMIx has its own variable, such as `PMIX_SERVER_URI41=NAME;tcp4://ADDRESS:PORT`.
const URI_PREFIX: &[u8] = b"PMIX_SERVER_URI";
const SCHEME: &str = ";tcp4://";

fn split<'a>(name: &OsStr, value: &'a OsStr) -> Option<(&'a str, &'a str)> {
    value.to_str().filter(|_| name.as_encoded_bytes().starts_with(URI_PREFIX))?.split_once(SCHEME)
}

pub(super) fn server(environment: &Environment) -> Option<SocketAddr> {
    environment.iter().find_map(|(name, value)| split(name, value)?.1.parse().ok())
}

/// The variables that send a task to `address` instead.
pub(super) fn redirected(
    environment: &Environment,
    address: SocketAddr,
) -> Vec<(OsString, OsString)> {
    let uris = environment.iter().filter_map(|(name, value)| {
        Some((name.clone(), format!("{}{SCHEME}{address}", split(name, value)?.0).into()))
    });
    // The other stores are in memory that the server shares with the host's processes, and a guest
    // has no MUNGE. The server still sees a connection of the owner's.
    let choices =
        [("PMIX_GDS_MODULE", "hash"), ("PMIX_MCA_gds", "hash"), ("PMIX_SECURITY_MODE", "native")];
    uris.chain(choices.map(|(name, value)| (name.into(), value.into()))).collect()
}
