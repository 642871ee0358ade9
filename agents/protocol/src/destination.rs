//! Where guests may connect to, besides their job's nodes.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// `ADDRESS[/LENGTH][:PORT[-PORT]]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Destination {
    pub addresses: RangeInclusive<Ipv4Addr>,
    /// TCP and UDP ports. If there are none, every port and protocol is open.
    pub ports: Option<RangeInclusive<u16>>,
}

impl Destination {
    pub fn port(address: Ipv4Addr, port: u16) -> Self {
        Self { addresses: address..=address, ports: Some(port..=port) }
    }

    pub fn covers(&self, address: Ipv4Addr, port: u16) -> bool {
        self.addresses.contains(&address) && self.ports.as_ref().is_none_or(|it| it.contains(&port))
    }
}

impl From<Destination> for String {
    fn from(Destination { addresses, ports }: Destination) -> Self {
        let (first, last) = addresses.into_inner();
        let ports = ports.map(|it| format!(":{}-{}", it.start(), it.end())).unwrap_or_default();
        format!("{first}/{}{ports}", (first.to_bits() ^ last.to_bits()).leading_zeros())
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DestinationError {
    #[error("the destination `{0}` does not begin with an IPv4 address")]
    Address(String),
    #[error("the destination `{0}` needs a prefix length from 0 to 32")]
    PrefixLength(String),
    #[error("the destination `{text}` is no subnet: write {first} or {subnet}/{length}")]
    NotASubnet { text: String, first: Ipv4Addr, subnet: Ipv4Addr, length: u32 },
    #[error("the destination `{0}` needs a port, or a range such as 27000-27009")]
    Ports(String),
}

impl TryFrom<String> for Destination {
    type Error = DestinationError;

    fn try_from(text: String) -> Result<Self, DestinationError> {
        use DestinationError::{Address, NotASubnet, Ports, PrefixLength};
        let (subnet, ports) = text.split_once(':').map_or((&*text, None), |(a, b)| (a, Some(b)));
        let (address, length) = subnet.split_once('/').unwrap_or((subnet, "32"));
        let first: Ipv4Addr = address.trim().parse().map_err(|_| Address(text.clone()))?;
        let length = length.trim().parse().ok().filter(|length| *length <= 32);
        let length = length.ok_or_else(|| PrefixLength(text.clone()))?;
        let rest = Ipv4Addr::from(u32::MAX.checked_shr(length).unwrap_or(0));
        if first & rest != Ipv4Addr::UNSPECIFIED {
            return Err(NotASubnet { text, first, subnet: first & !rest, length });
        }
        let ports = ports.map(|ports| port_range(ports).ok_or(Ports(text.clone())));
        Ok(Self { addresses: first..=first | rest, ports: ports.transpose()? })
    }
}

fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|ports| !ports.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Destination, DestinationError> {
        text.to_owned().try_into()
    }

    #[test]
    fn a_destination_is_an_address_or_a_subnet_with_or_without_ports() {
        assert_eq!(read(" 10.1.2.3: 80 "), Ok(Destination::port([10, 1, 2, 3].into(), 80)));
        let addresses = Ipv4Addr::new(10, 1, 0, 0)..=Ipv4Addr::new(10, 1, 255, 255);
        assert_eq!(read("10.1.0.0/16:1-9"), Ok(Destination { addresses, ports: Some(1..=9) }));
        let addresses = Ipv4Addr::UNSPECIFIED..=Ipv4Addr::BROADCAST;
        assert_eq!(read("0.0.0.0/0"), Ok(Destination { addresses, ports: None }));
        for text in ["0.0.0.0/0", "10.1.0.0/16:1-9", "10.1.2.3/32"] {
            assert_eq!(String::from(read(text).unwrap()), text);
        }
    }

    #[test]
    fn a_mistake_opens_nothing_and_is_named() {
        for (text, cause) in [
            ("licences:27000", "an IPv4 address"),
            ("fd00::1", "an IPv4 address"),
            ("10.0.0.0/33", "from 0 to 32"),
            ("10.1.2.3/16", "write 10.1.2.3 or 10.1.0.0/16"),
            ("10.1.2.3:", "needs a port"),
            ("10.1.2.3:9-1", "needs a port"),
            ("10.1.2.3:65536", "needs a port"),
        ] {
            assert!(read(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
