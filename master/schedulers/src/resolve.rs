//! The addresses by which guests reach their scheduler.

use std::net::{IpAddr, ToSocketAddrs};

use crate::error::{Result, unanswered};

/// Guests may have no name server, so the scheduler's names are resolved for them. Returns an
/// address of `name` that a guest can use, if it has one. Blocks on name services.
pub(crate) fn address_for_guests(name: &str) -> Result<Option<IpAddr>> {
    let found = (name, 0).to_socket_addrs();
    let found = found.map_err(|error| unanswered(format!("cannot resolve `{name}`: {error}")))?;
    Ok(found.map(|socket| socket.ip()).find(|address| address.is_ipv4() && !address.is_loopback()))
}
