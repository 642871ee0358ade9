//! What is kept on a disk, beside the limit that holds for it.

use std::fmt::{self, Display};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::report::Report;

/// Of a directory with more entries, only so many are measured.
const SAMPLE: usize = 20_000;

/// The blocks that something takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskUse {
    pub bytes: u64,
    /// The entries that were added up, without those within them.
    pub entries: usize,
    is_estimate: bool,
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn bytes(path: &Path) -> u64 {
    let Ok(found) = path.symlink_metadata() else { return 0 };
    found.blocks() * 512 + if found.is_dir() { entries(path).map(|it| bytes(&it)).sum() } else { 0 }
}

impl DiskUse {
    /// A directory that is missing takes nothing.
    pub fn within(directory: &Path) -> Self {
        Self::of(entries(directory))
    }

    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self::sampled(&Vec::from_iter(paths), SAMPLE)
    }

    fn sampled(paths: &[PathBuf], most: usize) -> Self {
        let step = paths.len().div_ceil(most).max(1);
        let bytes = paths.iter().step_by(step).map(|path| bytes(path)).sum::<u64>() * step as u64;
        Self { bytes, entries: paths.len(), is_estimate: step > 1 }
    }
}

impl Display for DiskUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_estimate { "about " } else { "" }, size(self.bytes))
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

impl Report {
    /// For what has an age or a count. `limit` says which.
    pub fn show_use(&mut self, what: &str, used: DiskUse, limit: impl Display) {
        self.ok("storage", format!("{what}: {used}; {limit}"));
    }

    /// For what has a budget, which `key` sets in master.toml.
    pub fn check_budget(&mut self, what: &str, used: DiskUse, key: &str, budget_mib: u64) {
        let budget = budget_mib.saturating_mul(1 << 20);
        let detail = format!("{what}: {used} of {} ({key})", size(budget));
        let fix = format!(
            "# What is in use stays, even beyond the budget. If this lasts, raise {key} in master.toml"
        );
        match used.bytes > budget {
            true => self.warn("storage", detail, fix),
            false => self.ok("storage", detail),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_stands_beside_its_budget_and_a_large_directory_is_estimated() {
        let directory = tempfile::tempdir().unwrap();
        for name in 0..8 {
            std::fs::write(directory.path().join(name.to_string()), vec![1; 256 << 10]).unwrap();
        }
        let (used, mut report) = (DiskUse::within(directory.path()), Report::default());
        report.check_budget("builds", used, "builds_mib", 2048);
        report.check_budget("builds", used, "builds_mib", 1);
        let text = report.to_string();
        assert!(
            text.starts_with("ok    storage: builds: 2 MiB of 2.0 GiB (builds_mib)\n"),
            "{text}"
        );
        assert!(text.contains("WARN  storage: builds: 2 MiB of 1 MiB"), "{text}");
        let estimate = DiskUse::sampled(&Vec::from_iter(entries(directory.path())), 2);
        assert_eq!((&*estimate.to_string(), estimate.entries), ("about 2 MiB", 8));
        assert_eq!(DiskUse::within(&directory.path().join("missing")), DiskUse::default());
    }
}
