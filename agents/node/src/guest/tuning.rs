//! The limits that Linux derives from the memory that it boots with, derived again for what it has now.

use std::fs;

use nix::mount::{MsFlags, mount};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};

const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
/// With less, Linux turns transparent huge pages off.
const LEAST_FOR_HUGE_PAGES_KIB: u64 = 512 << 10;

pub(super) struct Tuning {
    /// No limit is set below what the image chose.
    at_boot: Vec<Vec<u64>>,
    had_huge_pages: bool,
}

fn limits(memory_kib: u64) -> [(&'static str, Vec<u64>); 8] {
    let levels = |pressure: u64| vec![pressure / 4 * 3, pressure, pressure / 2 * 3];
    let buffers = |most: u64| vec![0, 0, most.min(memory_kib * 8)];
    [
        ("/proc/sys/kernel/threads-max", vec![memory_kib / 128]),
        ("/proc/sys/fs/file-max", vec![memory_kib / 10]),
        ("/proc/sys/fs/epoll/max_user_watches", vec![memory_kib / 5]),
        ("/proc/sys/fs/inotify/max_user_watches", vec![(memory_kib / 128).min(1 << 20)]),
        ("/proc/sys/net/ipv4/tcp_mem", levels(memory_kib / 64)),
        ("/proc/sys/net/ipv4/udp_mem", levels(memory_kib / 32)),
        ("/proc/sys/net/ipv4/tcp_rmem", buffers(6 << 20)),
        ("/proc/sys/net/ipv4/tcp_wmem", buffers(4 << 20)),
    ]
}

/// A kernel that lacks a setting has no such limit, so failures are passed over.
impl Tuning {
    pub(super) fn begin(base_kib: u64) -> Self {
        // `threads-max` still bounds them.
        for resource in [Resource::RLIMIT_NPROC, Resource::RLIMIT_SIGPENDING] {
            let _ = setrlimit(resource, RLIM_INFINITY, RLIM_INFINITY);
        }
        // By default, a thirty-second of the movable memory is kept from the job.
        let _ = fs::write("/proc/sys/vm/lowmem_reserve_ratio", "256 256 4096");
        let read = |(path, _): (&str, _)| {
            let text = fs::read_to_string(path).unwrap_or_default();
            text.split_whitespace().filter_map(|number| number.parse().ok()).collect()
        };
        let had_huge_pages = base_kib >= LEAST_FOR_HUGE_PAGES_KIB;
        Self { at_boot: limits(base_kib).map(read).into(), had_huge_pages }
    }

    pub(super) fn fit_to(&self, memory_kib: u64) {
        for ((path, derived), at_boot) in limits(memory_kib).into_iter().zip(&self.at_boot) {
            let values =
                derived.iter().zip(at_boot).map(|(derived, own)| derived.max(own).to_string());
            let _ = fs::write(path, Vec::from_iter(values).join(" "));
        }
        if !self.had_huge_pages {
            let mode = if memory_kib < LEAST_FOR_HUGE_PAGES_KIB { "never" } else { "always" };
            let _ = fs::write(HUGE_PAGES, mode);
            // For them Linux would keep 100 MiB more from the job, but added memory is not fragmented.
            let _ =
                fs::write("/proc/sys/vm/min_free_kbytes", (16 * memory_kib).isqrt().to_string());
        }
        // A job may keep all of its memory in /dev/shm, as it could on a larger host.
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        let options = format!("size=100%,nr_inodes={}", memory_kib / 8);
        let _ = mount(None::<&str>, "/dev/shm", None::<&str>, flags, Some(&*options));
    }
}
