//! The hardware that a VM has for life. A job gets a part of it, which its layout names.
//!
//! All of a board's vCPUs exist from the start, and the guest takes those offline that are not its
//! job's. Hot-plugging them would be slower, and libvirt cannot do it once QEMU has left its cgroups.
//! Memory beyond the base comes from a virtio-mem device in each NUMA cell.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Without x2APIC and interrupt remapping, a guest cannot address a vCPU with this id or above.
const FIRST_WIDE_APIC_ID: u32 = 255;
const MOST_QUEUES: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Board {
    /// How many NUMA cells each socket has, the most first.
    pub(super) sockets: Vec<u32>,
    /// In each cell.
    pub(super) cores: u32,
    pub(super) threads: u32,
    /// What each cell boots with, and how much can be added to it.
    pub(super) base_mib: u64,
    pub(super) room_mib: u64,
    pub(super) has_huge_pages: bool,
}

impl Board {
    /// One core, and no room to grow.
    pub(super) fn plain(base_mib: u64) -> Self {
        Self {
            sockets: vec![1],
            cores: 1,
            threads: 1,
            base_mib,
            room_mib: 0,
            has_huge_pages: false,
        }
    }

    pub(super) fn cores_per_socket(&self) -> u32 {
        self.cores * self.sockets.first().unwrap_or(&1)
    }

    pub(super) fn vcpus(&self) -> u32 {
        self.sockets.len() as u32 * self.cores_per_socket() * self.threads
    }

    /// The vCPUs of each cell. QEMU's sockets are all alike, so a socket's last cell has its spare ones.
    pub(super) fn cells(&self) -> Vec<Range<u32>> {
        let (cell, socket) = (self.cores * self.threads, self.cores_per_socket() * self.threads);
        let in_socket = |(index, &cells): (u32, &u32)| {
            let start = move |n| index * socket + if n == cells { socket } else { n * cell };
            (0..cells).map(move |n| start(n)..start(n + 1))
        };
        (0..).zip(&self.sockets).flat_map(in_socket).collect()
    }

    /// An APIC id has a whole number of bits for the thread, and for the core.
    pub(super) fn is_wide(&self) -> bool {
        let (cores, thread_ids) = (self.cores_per_socket(), self.threads.next_power_of_two());
        let last_core = (self.sockets.len() as u32 - 1) * cores.next_power_of_two() + cores - 1;
        last_core * thread_ids + self.threads > FIRST_WIDE_APIC_ID
    }

    /// Of the disk and of the network card.
    pub(super) fn queues(&self) -> u32 {
        self.vcpus().min(MOST_QUEUES)
    }

    pub(super) fn total_base_mib(&self) -> u64 {
        self.base_mib * self.cells().len() as u64
    }

    pub(super) fn most_mib(&self) -> u64 {
        (self.base_mib + self.room_mib) * self.cells().len() as u64
    }
}
