//! The guest's processors and memory, which follow each job's allocation.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use topcluster_protocol::guest::GuestSize;

use super::error::GuestError;
use super::free_pages::FreePages;
use super::network;
use super::tuning::Tuning;
use crate::error::{Cannot, Doing};

const CPUS: &str = "/sys/devices/system/cpu";
const BLOCKS: &str = "/sys/devices/system/memory";
const NODES: &str = "/sys/devices/system/node";
const CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// The kernel tries again only after a minute, by when another VM would long be ready.
const STALL_TIME: Duration = Duration::from_secs(15);

pub(super) struct Size {
    online: BTreeSet<u32>,
    /// Each NUMA node's memory, and the blocks, before any was added.
    base_kib: Vec<u64>,
    base_blocks: BTreeSet<u32>,
    added_mib: Vec<u64>,
    /// Blocks that are offline, until the host has taken them away.
    released: Vec<PathBuf>,
    free_pages: FreePages,
    tuning: Tuning,
    has_had_many_cpus: bool,
}

/// Call this while the root is the site's, whose `modprobe` it runs.
pub(super) fn load_drivers() {
    // Whatever needs a missing one fails later, and says so.
    let _ = Command::new("modprobe").args(["-qa", "virtio_mem", "virtio_balloon", "fuse"]).status();
    // Memory that holds nothing of the kernel's can always be removed, so most of it is kept so.
    let _ = fs::write("/sys/module/memory_hotplug/parameters/online_policy", "auto-movable");
    let _ = fs::write(format!("{BLOCKS}/auto_online_blocks"), "online");
}

impl Size {
    /// Leaves one processor online, so that a clone begins with no more than any job has.
    pub(super) fn least() -> Result<Self, Cannot> {
        let is_online = |cpu: &u32| {
            fs::read_to_string(format!("{CPUS}/cpu{cpu}/online"))
                .map_or(true, |it| it.trim() == "1")
        };
        let base_kib = memory_kib();
        let mut size = Self {
            online: numbered(CPUS, "cpu").into_iter().filter(is_online).collect(),
            tuning: Tuning::begin(base_kib.iter().sum()),
            base_kib,
            base_blocks: numbered(BLOCKS, "memory"),
            added_mib: Vec::new(),
            released: Vec::new(),
            free_pages: FreePages::default(),
            has_had_many_cpus: false,
        };
        size.set_online([0].into()).and(Ok(size))
    }

    /// Call this once the network is up. Blocks.
    pub(super) fn take(
        &mut self,
        GuestSize { cpus, added_mib }: &GuestSize,
    ) -> Result<(), GuestError> {
        let cpus = BTreeSet::from_iter(cpus.iter().copied());
        let has_changed = cpus != self.online;
        if has_changed {
            if !std::mem::replace(&mut self.has_had_many_cpus, true) {
                network::connect_once()?;
            }
            self.set_online(cpus)?;
            network::use_queues(self.online.len());
        }
        if *added_mib != self.added_mib || !self.released.is_empty() {
            self.await_memory(added_mib)?;
            let added_kib = added_mib.iter().sum::<u64>() << 10;
            self.tuning.fit_to(self.base_kib.iter().sum::<u64>() + added_kib);
        }
        Ok(())
    }

    fn set_online(&mut self, cpus: BTreeSet<u32>) -> Result<(), Cannot> {
        for cpu in cpus.symmetric_difference(&self.online) {
            let (flag, state) = if cpus.contains(cpu) { ("1", "online") } else { ("0", "offline") };
            fs::write(format!("{CPUS}/cpu{cpu}/online"), flag)
                .doing(format_args!("take processor {cpu} {state}"))?;
        }
        self.online = cpus;
        Ok(())
    }

    fn added_now(&self) -> Vec<u64> {
        let added = |(now, base): (u64, &u64)| now.saturating_sub(*base).div_ceil(1024);
        memory_kib().into_iter().zip(&self.base_kib).map(added).collect()
    }

    fn await_memory(&mut self, wanted: &[u64]) -> Result<(), GuestError> {
        let (mut last, mut since) = (None, Instant::now());
        loop {
            self.released.retain(|block| block.exists());
            let now = (self.added_now(), self.released.len());
            let (has, wanted_mib) = (now.0.iter().sum(), wanted.iter().sum());
            if has == wanted_mib && self.released.is_empty() {
                self.added_mib = wanted.into();
                return Ok(());
            }
            if last.as_ref() != Some(&now) {
                (last, since) = (Some(now), Instant::now());
            } else if since.elapsed() > STALL_TIME {
                return Err(GuestError::NotResized { has, wanted: wanted_mib });
            }
            sleep(CHECK_INTERVAL);
        }
    }

    /// Left to itself, the kernel would clear each page as it gave it up. Blocks.
    pub(super) fn release(&mut self) -> Vec<u64> {
        for block in
            Vec::from_iter(numbered(BLOCKS, "memory").difference(&self.base_blocks)).iter().rev()
        {
            let block = Path::new(BLOCKS).join(format!("memory{block}"));
            // This fails at once if the block holds the kernel's own data.
            if fs::write(block.join("state"), "offline").is_ok() {
                self.released.push(block);
            }
        }
        self.free_pages.clear_used();
        self.added_now()
    }
}

fn numbered(directory: &str, prefix: &str) -> BTreeSet<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|it| it.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()).collect()
}

fn memory_kib() -> Vec<u64> {
    let total = |node| {
        let text = fs::read_to_string(format!("{NODES}/node{node}/meminfo")).ok()?;
        text.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()
    };
    numbered(NODES, "node").into_iter().map(|node| total(node).unwrap_or(0)).collect()
}
