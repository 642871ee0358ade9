//! The limits that Linux derives from the memory that it boots with, derived again for what it has now.

use std::fs;

use nix::mount::{MsFlags, mount};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};

const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
/// With less, Linux turns transparent huge pages off.
const LEAST_FOR_HUGE_PAGES_KIB: u64 = 512 << 10;

/// The settings that are right for any size.
pub(super) fn prepare() {
    // `threads-max` still bounds them.
    for resource in [Resource::RLIMIT_NPROC, Resource::RLIMIT_SIGPENDING] {
        let _ = setrlimit(resource, RLIM_INFINITY, RLIM_INFINITY);
    }
    // By default, a thirty-second of the movable memory is kept from the job.
    let _ = fs::write("/proc/sys/vm/lowmem_reserve_ratio", "256 256 256");
}

/// A kernel that lacks a setting has no such limit.
pub(super) fn fit_to(memory_kib: u64) {
    let (pages, threads) = (memory_kib / 4, memory_kib / 128);
    let levels = |pressure: u64| format!("{} {pressure} {}", pressure / 4 * 3, pressure / 2 * 3);
    let buffers = |usual, most: u64| format!("4096 {usual} {}", most.min(memory_kib * 8));
    for (key, value) in [
        ("kernel/threads-max", threads.to_string()),
        ("fs/file-max", (memory_kib / 10).to_string()),
        ("fs/epoll/max_user_watches", (memory_kib / 5).to_string()),
        ("fs/inotify/max_user_watches", (memory_kib / 128).clamp(8192, 1 << 20).to_string()),
        ("net/ipv4/tcp_mem", levels(pages / 16)),
        ("net/ipv4/udp_mem", levels(pages / 8)),
        ("net/ipv4/tcp_rmem", buffers(128 << 10, 6 << 20)),
        ("net/ipv4/tcp_wmem", buffers(16 << 10, 4 << 20)),
    ] {
        let _ = fs::write(format!("/proc/sys/{key}"), value);
    }
    let mode = if memory_kib < LEAST_FOR_HUGE_PAGES_KIB { "never" } else { "always" };
    let _ = fs::write(HUGE_PAGES, mode);
    // For huge pages Linux would keep 100 MiB more from the job, but added memory is not fragmented.
    let _ = fs::write("/proc/sys/vm/min_free_kbytes", (16 * memory_kib).isqrt().to_string());
    // A job may keep all of its memory in /dev/shm, as it could on a larger host.
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    let options = format!("size=100%,nr_inodes={}", pages / 2);
    let _ = mount(None::<&str>, "/dev/shm", None::<&str>, flags, Some(&*options));
}
