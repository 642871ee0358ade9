//! Keeping a directory of files that can be got again within its budget. All of it blocks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use topcluster_protocol::node::CHUNK_BYTES;

use crate::logs::read_at;
use crate::room::is_idle_for;

/// What was used within this time may be on its way to a node, or wait for its template.
const GRACE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// It stays, even beyond the budget.
    Needed,
    Spare,
    /// Nothing leads to it.
    Stray,
}

/// A file's time of modification stands for that of its latest use.
pub(super) fn read_piece(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    if offset == 0 {
        let _ = file.set_modified(SystemTime::now());
    }
    read_at(file, offset, CHUNK_BYTES as u64)
}

/// Removes the stray files, and then spare ones from the least recently used on. Returns them.
pub(crate) fn evict(
    directory: &Path,
    budget_mib: u64,
    need: impl Fn(&Path) -> Need,
) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.filter_map(|entry| {
        let (found, path) = (entry.metadata().ok()?, entry.path());
        Some((need(&path), found.modified().ok()?, found.len(), path))
    }));
    files.sort_by_key(|(need, used, ..)| (*need != Need::Stray, *used));
    let mut total: u64 = files.iter().map(|(_, _, bytes, _)| bytes).sum();
    let mut removed = Vec::new();
    for (need, _, bytes, path) in files {
        let is_over = total > budget_mib.saturating_mul(1 << 20);
        let may_go = need == Need::Stray || need == Need::Spare && is_over;
        if may_go && is_idle_for(&path, GRACE) && fs::remove_file(&path).is_ok() {
            total -= bytes;
            removed.push(path);
        }
    }
    removed
}

/// Removes the directories within this one that are not in use.
pub(crate) fn remove_strays(directory: &Path, is_in_use: impl Fn(&str) -> bool) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if !is_in_use(&entry.file_name().to_string_lossy()) && is_idle_for(&entry.path(), GRACE) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_files_go_by_their_last_use_and_those_needed_or_just_used_stay_beyond_the_budget() {
        let directory = tempfile::tempdir().unwrap();
        let names = ["needed", "read", "old", "newer", "stray", "fresh-stray"];
        for (name, hours) in names.into_iter().zip([9, 8, 7, 6, 5, 0]) {
            let file = File::create(directory.path().join(name)).unwrap();
            file.set_len(1 << 20).unwrap();
            file.set_modified(SystemTime::now() - GRACE * hours).unwrap();
        }
        read_piece(&directory.path().join("read"), 0).unwrap();
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        let need = |path: &Path| match &*name(path) {
            "needed" => Need::Needed,
            "stray" | "fresh-stray" => Need::Stray,
            _ => Need::Spare,
        };
        let evicted =
            |mib| Vec::from_iter(evict(directory.path(), mib, need).iter().map(|it| name(it)));
        assert_eq!([evicted(9), evicted(4), evicted(0)], [["stray"], ["old"], ["newer"]]);
    }
}
