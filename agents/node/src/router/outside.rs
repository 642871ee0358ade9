//! Where a guest's connections may go, and where they really lead.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use topcluster_protocol::destination::Destination;
use topcluster_protocol::router::{GATEWAY, NAME_SERVERS, is_private};

const DNS: u16 = 53;

pub(super) struct Outside {
    pub(super) name_servers: Vec<IpAddr>,
    pub(super) destinations: Option<Vec<Destination>>,
}

impl Outside {
    /// Port 0 stands for a protocol without ports.
    pub(super) fn target(&self, wanted: SocketAddrV4) -> Option<SocketAddr> {
        let (address, port) = (*wanted.ip(), wanted.port());
        if let Some(index) = NAME_SERVERS.iter().position(|server| *server == address) {
            return Some((*self.name_servers.get(index).filter(|_| port == DNS)?, DNS).into());
        }
        let is_machine = matches!(address.octets()[0], 1..=126 | 128..=223) && !is_private(address);
        let address = match address {
            GATEWAY => Ipv4Addr::LOCALHOST,
            _ => Some(address).filter(|_| is_machine)?,
        };
        let is_listed = |all: &Vec<Destination>| all.iter().any(|it| it.covers(address, port));
        self.destinations.as_ref().is_none_or(is_listed).then(|| (address, port).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(outside: &Outside, wanted: &str) -> String {
        outside.target(wanted.parse().unwrap()).map(|it| it.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_list_narrows_all_but_the_name_servers() {
        let mut outside =
            Outside { name_servers: vec!["::1".parse().unwrap()], destinations: None };
        assert_eq!(target(&outside, "198.18.0.1:80"), "127.0.0.1:80");
        assert_eq!(target(&outside, "192.0.2.7:80"), "192.0.2.7:80");
        for nowhere in
            ["198.18.0.2:80", "198.18.0.3:53", "198.19.0.1:1", "224.0.0.1:1", "0.0.0.0:1"]
        {
            assert_eq!(target(&outside, nowhere), "", "{nowhere}");
        }
        outside.destinations = Some(vec![Destination::port([192, 0, 2, 7].into(), 443)]);
        assert_eq!(target(&outside, "192.0.2.7:443"), "192.0.2.7:443");
        assert_eq!(target(&outside, "198.18.0.2:53"), "[::1]:53");
        for closed in ["192.0.2.7:80", "192.0.2.7:0", "198.18.0.1:443"] {
            assert_eq!(target(&outside, closed), "", "{closed}");
        }
    }
}
