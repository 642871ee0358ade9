//! A job's private network, on hosts without a bridge. Each VM has a router: a process of its
//! owner's on its host, which gets every frame that the guest sends.
//!
//! ```text
//! guest --frames--> router ====TCP====> the router of another of the job's VMs --> guest
//!                     +------sockets of the owner's------> other machines
//! ```
//!
//! Every job has the same addresses, so no guest can even name another job's.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::destination::Destination;
use crate::guest::{Account, Network};

/// RFC 2544 sets 198.18.0.0/15 aside for tests, so it hides none of a site's machines.
const SUBNET: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const PREFIX_LENGTH: u8 = 15;
/// Stands for the host's loopback.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// Stand for the host's name servers, which may be on its loopback or have only IPv6.
pub const NAME_SERVERS: [Ipv4Addr; 3] =
    [Ipv4Addr::new(198, 18, 0, 2), Ipv4Addr::new(198, 18, 0, 3), Ipv4Addr::new(198, 18, 0, 4)];
pub const ROUTER_MAC: [u8; 6] = [0x52, 0x55, 198, 18, 0, 1];
/// Nothing is sent on a wire, so the fewest frames are the fastest.
pub const MTU: u16 = 65520;
/// Where a guest's runner receives commands. It lies above Linux's ephemeral ports.
pub const ENTRANCE_PORT: u16 = 61001;

/// The host agent writes this into a file, and again with `peers` before it launches the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouterSettings {
    pub owner: Account,
    pub rank: u32,
    pub guest_mac: [u8; 6],
    /// The attempt's, by which its routers know each other.
    pub secret: String,
    pub name_servers: Vec<IpAddr>,
    /// Without a list, the guest may connect to whatever its owner may.
    pub destinations: Option<Vec<Destination>>,
    /// Where the routers of the job's VMs listen, by rank.
    pub peers: Vec<Option<SocketAddr>>,
}

/// A router writes this to its output once it listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouterPorts {
    /// For the job's other routers.
    pub peers: u16,
    /// On the host's loopback. It leads to the guest's `ENTRANCE_PORT`.
    pub entrance: u16,
}

const FIRST_GUEST: u32 = SUBNET.to_bits() + 10;

pub fn address_of(rank: u32) -> Ipv4Addr {
    FIRST_GUEST.wrapping_add(rank).into()
}

pub fn rank_at(address: Ipv4Addr) -> Option<u32> {
    address.to_bits().checked_sub(FIRST_GUEST).filter(|_| is_private(address))
}

pub fn is_private(address: Ipv4Addr) -> bool {
    (address.to_bits() ^ SUBNET.to_bits()).leading_zeros() >= PREFIX_LENGTH.into()
}

pub fn network(rank: u32, name_servers: usize, search: Vec<String>) -> Network {
    Network {
        mac: None,
        address: address_of(rank),
        prefix_length: PREFIX_LENGTH,
        gateway: Some(GATEWAY),
        name_servers: NAME_SERVERS.into_iter().take(name_servers).map(Into::into).collect(),
        search,
        mtu: Some(MTU),
    }
}
