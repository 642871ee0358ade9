//! What the server knows of the guest's cache of one file, and so what an open may leave there.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::stat::FileStat;

/// Some file systems keep times in whole seconds, so a later change could leave newer ones the same.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Differs after any change to a file that had settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version {
    size: i64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Version {
    pub(super) fn of(file: &FileStat) -> Self {
        Self {
            size: file.st_size,
            modified: (file.st_mtime, file.st_mtime_nsec),
            changed: (file.st_ctime, file.st_ctime_nsec),
        }
    }

    fn has_settled(self) -> bool {
        let changed = Duration::new(self.changed.0.max(0).cast_unsigned(), self.changed.1 as u32);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        now.saturating_sub(changed) >= SETTLING_TIME
    }
}

/// By default nothing is known, as after a checkpoint.
#[derive(Default)]
pub(super) struct Cached {
    /// Absent once the guest has been shown two, since its kernel may have kept either.
    only_shown: Option<Version>,
    pages: Pages,
}

#[derive(Default)]
enum Pages {
    None,
    #[default]
    Unknown,
    Of(Version),
    /// Older pages go at some moment after the reply that gave this handle.
    Dropping(Version, u64),
}

/// Which parts of the guest's cache are still right.
#[derive(Clone, Copy, Default)]
pub(super) struct Kept {
    pub(super) attributes: bool,
    pub(super) pages: bool,
}

impl Cached {
    pub(super) fn new(shown: Version) -> Self {
        Self { only_shown: Some(shown), pages: Pages::None }
    }

    pub(super) fn show(&mut self, version: Version) {
        self.only_shown.take_if(|shown| *shown != version);
    }

    /// `version` is absent if the file is opened for writing. `others` are its open handles.
    pub(super) fn open(&mut self, version: Option<Version>, handle: u64, others: &[u64]) -> Kept {
        let Some(version) = version.filter(|version| version.has_settled()) else {
            self.pages = Pages::Unknown;
            return Kept::default();
        };
        let pages = match self.pages {
            Pages::Of(cached) => cached == version,
            Pages::Dropping(cached, by) => cached == version && !others.contains(&by),
            Pages::None | Pages::Unknown => false,
        };
        self.pages = match pages || matches!(self.pages, Pages::None) {
            true => Pages::Of(version),
            false => Pages::Dropping(version, handle),
        };
        Kept { attributes: self.only_shown == Some(version), pages }
    }
}
