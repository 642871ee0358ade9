//! Clears pages that are free but have been in use. They then hold nothing of a job's, and take no
//! room in a saved state.
//!
//! Linux clears each page that it hands out, and hands out the most recently freed first.

use std::fs;
use std::io::{self, Read};
use std::num::NonZeroUsize;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

const PAGE_BYTES: usize = 4096;
const PIECE_BYTES: usize = 4 << 20;
/// Each processor has some free pages to itself, which no list shows.
const CACHED_PAGES: usize = 512;
const MOST_PIPE_PAGES: usize = 8192;
/// Added memory that is movable is not cleared, since the host takes it away.
const KEPT_ZONES: [&str; 3] = ["pgalloc_dma", "pgalloc_dma32", "pgalloc_normal"];

#[derive(Default)]
pub(super) struct FreePages {
    /// How many pages had been handed out when they were last clean.
    handed_out: usize,
}

impl FreePages {
    pub(super) fn clear_used(&mut self) {
        let used = counted(&KEPT_ZONES).saturating_sub(self.handed_out);
        let _held = take_kernels_pages(used);
        clear(used);
        self.handed_out = counted(&KEPT_ZONES);
    }
}

/// Empties the cache of files, and clears the pages that it had.
pub(super) fn drop_cache() {
    let cached = || counted(&["nr_file_pages"]);
    let before = cached();
    let _ = fs::write("/proc/sys/vm/drop_caches", "1");
    clear(before.saturating_sub(cached()));
}

fn counted(keys: &[&str]) -> usize {
    let all = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    let pairs = all.lines().filter_map(|line| line.split_once(' '));
    pairs.filter(|(key, _)| keys.contains(key)).filter_map(|it| it.1.parse::<usize>().ok()).sum()
}

/// The kernel keeps the pages of pipes and sockets apart from those of programs.
fn take_kernels_pages(most: usize) -> io::Result<impl Sized> {
    let lists = fs::read_to_string("/proc/pagetypeinfo")?;
    let counts = lists.lines().filter_map(|line| line.split_once("type    Unmovable"));
    let pages = |(order, count): (usize, &str)| Some(count.parse::<usize>().ok()? << order);
    let free: usize =
        counts.flat_map(|it| it.1.split_whitespace().enumerate().filter_map(pages)).sum();
    let bytes = most.min(free + CACHED_PAGES).min(MOST_PIPE_PAGES) * PAGE_BYTES;
    let (reader, mut writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETPIPE_SZ(bytes.max(PAGE_BYTES) as i32))?;
    io::copy(&mut io::repeat(0).take(bytes as u64), &mut writer).and(Ok(reader))
}

fn clear(pages: usize) {
    // Below its reserve, the kernel would drop the files that the next job needs.
    let reserve = fs::read_to_string("/proc/sys/vm/min_free_kbytes").ok();
    let reserve = reserve.and_then(|kib| kib.trim().parse::<usize>().ok()).unwrap_or(0) * 1024;
    let free = (counted(&["nr_free_pages"]) * PAGE_BYTES).saturating_sub(reserve * 3 / 2);
    let Some(length) = NonZeroUsize::new(free.min(pages * PAGE_BYTES)) else { return };
    let (rights, flags) = (
        ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
        MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE,
    );
    // SAFETY: the mapping is new, nothing else refers to it, and every access lies within it.
    unsafe {
        let Ok(start) = mmap_anonymous(None, length, rights, flags) else { return };
        // Huge pages would leave the scattered small ones out.
        let _ = madvise(start, length.get(), MmapAdvise::MADV_NOHUGEPAGE);
        for offset in (0..length.get()).step_by(PIECE_BYTES) {
            let (piece, bytes) = (start.byte_add(offset), PIECE_BYTES.min(length.get() - offset));
            if libc::madvise(piece.as_ptr(), bytes, libc::MADV_POPULATE_WRITE) != 0 {
                let touch = |at| piece.byte_add(at).cast::<u8>().write_volatile(0);
                (0..bytes).step_by(PAGE_BYTES).for_each(touch);
            }
            // A job that needs them meanwhile gets them back.
            let _ = madvise(piece, bytes, MmapAdvise::MADV_FREE);
        }
        let _ = munmap(start, length.get());
    }
}
