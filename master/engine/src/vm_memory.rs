//! How much memory a guest and its hypervisor take beyond the payload's.
//!
//! The figures bound those of docs/figures/guests.md, with room for the agents.

use crate::{Config, Engine, VmKind};

/// The size of payload for which the configured overheads are meant.
const USUAL_MIB: u64 = 1024;

/// Each core may run a step, which on the host has its `srun`, `slurmstepd` and `exec`.
const STEP_MIB: u64 = 8;

/// What Linux and the node agent keep from a payload.
fn kernels_share_mib(payload_mib: u64, cores: u32) -> u64 {
    // A guest of more than 512 MiB keeps a reserve for huge pages.
    let huge_pages = if payload_mib > 320 { 76 } else { 0 };
    // One with memory above 4 GiB has bounce buffers, and holds back low memory.
    let high_memory = if payload_mib > 3072 { 128 } else { 0 };
    // A record of each page, the zones' reserves, and the payload's page tables.
    let per_page = payload_mib / 38;
    96 + huge_pages + high_memory + per_page + 4 * u64::from(cores.saturating_sub(1))
}

impl Config {
    /// What a guest must have for a payload to use this much.
    pub(crate) fn guest_memory_mib(&self, payload_mib: u64, cores: u32) -> u64 {
        let least = kernels_share_mib(payload_mib, cores);
        let growth = least.saturating_sub(kernels_share_mib(USUAL_MIB, 1));
        payload_mib.saturating_add(self.guest_overhead_mib.saturating_add(growth).max(least))
    }

    /// What a guest of this size takes of its host, which has two sets of page tables for it.
    pub(crate) fn vm_footprint_mib(&self, guest_mib: u64, cores: u32) -> u64 {
        let per_page = guest_mib.saturating_sub(2 * USUAL_MIB) / 128;
        let growth = per_page + STEP_MIB * u64::from(cores.saturating_sub(1));
        guest_mib.saturating_add(self.hypervisor_overhead_mib).saturating_add(growth)
    }

    /// The least that must be granted for a guest of this size. A guest gets at least half.
    pub(crate) fn least_allocation_mib(&self, guest_mib: u64, cores: u32) -> u64 {
        self.vm_footprint_mib(guest_mib, cores).min(2 * guest_mib)
    }

    fn payload_room_mib(&self, guest_mib: u64, cores: u32) -> u64 {
        let grow = |room: u64, bit: u32| {
            let larger = room | 1 << bit;
            if self.guest_memory_mib(larger, cores) <= guest_mib { larger } else { room }
        };
        (0..u64::BITS).rev().fold(0, grow).max(guest_mib / 2)
    }
}

impl Engine {
    /// The memory that a VM of this kind can offer to a scheduler that it joins.
    pub fn payload_room_mib(&self, kind: &VmKind) -> u64 {
        self.config.payload_room_mib(kind.memory_mib, kind.cores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A guest's memory and cores, and its `MemAvailable` as a job starts.
    const MEASURED: [(u64, u32, u64); 6] = [
        (512, 1, 385),
        (1280, 1, 1126),
        (3328, 1, 3116),
        (16_368, 1, 15_865),
        (65_012, 1, 63_328),
        (262_068, 1, 256_182),
    ];

    #[test]
    fn no_payload_is_promised_more_than_a_guest_was_seen_to_have() {
        let config = Config { guest_overhead_mib: 0, ..Config::default() };
        for (guest, cores, available) in MEASURED {
            let payload = config.payload_room_mib(guest, cores);
            let page_tables_and_agents = payload / 512 + 16;
            assert!(payload + page_tables_and_agents <= available, "{payload} of {guest}");
        }
    }

    #[test]
    fn overheads_grow_with_the_payload() {
        let config = Config::default();
        for (payload, guest, footprint) in
            [(1024, 1280, 1440), (3072, 3382, 3552), (262_144, 269_400, 271_648)]
        {
            assert_eq!(config.guest_memory_mib(payload, 1), guest);
            assert_eq!(config.vm_footprint_mib(guest, 1), footprint);
            assert_eq!(config.payload_room_mib(guest, 1), payload);
        }
    }
}
