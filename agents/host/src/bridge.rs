//! The site's bridge, and the subnet that guests have on it.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use topcluster_protocol::guest::Network;

#[derive(Debug)]
pub(crate) struct Bridge {
    pub(crate) name: String,
    pub(crate) addresses: RangeInclusive<Ipv4Addr>,
    pub(crate) prefix_length: u8,
    pub(crate) gateway: Option<Ipv4Addr>,
}

impl Bridge {
    /// A guest cannot reach a resolver on its host's loopback.
    pub(crate) fn network(&self, address: Ipv4Addr, mut name_servers: Vec<IpAddr>) -> Network {
        name_servers.retain(|server| server.is_ipv4() && !server.is_loopback());
        Network {
            mac: None,
            address,
            prefix_length: self.prefix_length,
            gateway: self.gateway(),
            name_servers,
            search: crate::name_service::search_domains(),
            mtu: None,
        }
    }

    pub(crate) fn gateway(&self) -> Option<Ipv4Addr> {
        let hosts = || self.gateway_among(&std::fs::read_to_string("/proc/net/route").ok()?);
        self.gateway.or_else(hosts)
    }

    /// The host's default gateway, if guests can reach it. `routes` is the kernel's table.
    fn gateway_among(&self, routes: &str) -> Option<Ipv4Addr> {
        let subnet = |it: Ipv4Addr| it.to_bits() >> (32 - self.prefix_length);
        let mut gateways = routes.lines().filter_map(|route| {
            let [_, "00000000", gateway, ..] = Vec::from_iter(route.split('\t'))[..] else {
                return None;
            };
            Some(Ipv4Addr::from(u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes()))
        });
        gateways.find(|gateway| subnet(*gateway) == subnet(*self.addresses.start()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_take_only_a_default_gateway_in_their_subnet() {
        let addresses = Ipv4Addr::new(10, 77, 1, 10)..=Ipv4Addr::new(10, 77, 1, 250);
        let bridge = Bridge { name: "br0".into(), addresses, prefix_length: 16, gateway: None };
        let routes = "Iface\tDestination\tGateway \tFlags\nbr0\t0000010A\t02004D0A\t0003\n\
            eth0\t00000000\t0100A8C0\t0003\n";
        assert_eq!(bridge.gateway_among(routes), None);
        let routes = format!("{routes}br0\t00000000\tFE004D0A\t0003\n");
        assert_eq!(bridge.gateway_among(&routes), Some([10, 77, 0, 254].into()));
    }
}
