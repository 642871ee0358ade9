//! Guests' addresses on the bridge, and the names of their devices.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use topcluster_model::VmId;

pub(crate) const MAC_PREFIX: u16 = 0x5254;

type Taken = Arc<Mutex<BTreeSet<Ipv4Addr>>>;

#[derive(Default)]
pub(crate) struct Addresses {
    taken: Taken,
}

/// Frees its address when dropped.
pub(crate) struct Lease {
    pub(crate) address: Ipv4Addr,
    taken: Taken,
}

impl Addresses {
    pub(crate) fn lease(&self, mut range: RangeInclusive<Ipv4Addr>) -> Option<Lease> {
        range.find_map(|address| self.claim(address))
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
pub(crate) fn mac_of(address: Ipv4Addr) -> [u8; 6] {
    let ([a, b, c, d], [x, y]) = (address.octets(), MAC_PREFIX.to_be_bytes());
    [x, y, a, b, c, d]
}

/// Only the VM's router ever sees it, but programs tell machines apart by it.
pub(crate) fn private_mac(vm: VmId) -> [u8; 6] {
    mac_of((vm.0 as u32).into())
}

/// The name of the tap device of a guest that has a router.
pub(crate) fn private_tap(vm: VmId) -> String {
    format!("routed{:08x}", vm.0 as u32)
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
        let addresses = Addresses::default();
        let survivor = addresses.claim(first).unwrap();
        let newcomer = addresses.lease(first..=last).unwrap();
        assert_eq!(newcomer.address, last);
        assert!(addresses.lease(first..=last).is_none());
        drop(survivor);
        assert_eq!(addresses.lease(first..=last).unwrap().address, first);
    }
}
