//! This host's range of guest addresses.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) const MAC_PREFIX: u16 = 0x5254;

type Taken = Arc<Mutex<BTreeSet<Ipv4Addr>>>;

pub(crate) struct Addresses {
    range: RangeInclusive<Ipv4Addr>,
    taken: Taken,
}

/// Frees its address when dropped.
pub(crate) struct Lease {
    pub(crate) address: Ipv4Addr,
    taken: Taken,
}

impl Addresses {
    pub(crate) fn new(range: RangeInclusive<Ipv4Addr>) -> Self {
        Self { range, taken: Taken::default() }
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        self.range.clone().find_map(|address| self.claim(address))
    }

    /// Leases the address that a VM already has, even if the range has changed since.
    pub(crate) fn claim(&self, address: Ipv4Addr) -> Option<Lease> {
        let was_free = self.taken.lock().unwrap_or_else(PoisonError::into_inner).insert(address);
        was_free.then(|| Lease { address, taken: self.taken.clone() })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.address);
    }
}

/// A reused address keeps its MAC address, so its neighbours' ARP caches stay right.
pub(crate) fn mac_of(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    let [x, y] = MAC_PREFIX.to_be_bytes();
    format!("{x:02x}:{y:02x}:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

/// The name of the guest's tap device on the host.
pub(crate) fn tap_of(address: Ipv4Addr) -> String {
    format!("guest{:08x}", address.to_bits())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_given_out_once_until_it_is_freed() {
        let (first, last) = (Ipv4Addr::new(10, 0, 0, 255), Ipv4Addr::new(10, 0, 1, 0));
        let addresses = Addresses::new(first..=last);
        let survivor = addresses.claim(first).unwrap();
        let newcomer = addresses.lease().unwrap();
        assert_eq!(newcomer.address, last);
        assert!(addresses.lease().is_none());
        drop(survivor);
        assert_eq!(addresses.lease().unwrap().address, first);
    }
}
