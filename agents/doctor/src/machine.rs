//! Checks of the machine itself.

use std::path::Path;

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, User, access};

use crate::report::Report;

/// Below this, a store or a VM's disk soon cannot be written.
const LEAST_MIB: u64 = 256;

impl Report {
    /// A directory that does not exist yet is judged by its nearest ancestor that does.
    pub fn check_disk(&mut self, directory: &Path, wanted_mib: u64) {
        let shown = directory.display();
        let existing = directory.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
        let usage = access(existing, AccessFlags::W_OK).and_then(|()| statvfs(existing));
        let more = format!("# Free some space, or put {shown} on a larger file system");
        match usage.map(|it| it.blocks_available().saturating_mul(it.fragment_size()) >> 20) {
            Err(error) => self.fail(
                "disk",
                format!("cannot write to {}: {}", existing.display(), error.desc()),
                format!("# As root, for the account that the daemon runs as:\ninstall -d -o ACCOUNT {shown}"),
            ),
            Ok(free) if free < LEAST_MIB => self.fail("disk", format!("{shown} has {free} MiB free"), more),
            Ok(free) if free < wanted_mib => {
                self.warn("disk", format!("{shown} has {free} MiB free, and may need {wanted_mib}"), more);
            }
            Ok(free) => self.ok("disk", format!("{shown} has {} GiB free", free >> 10)),
        }
    }

    /// `key` is the setting that names the account.
    pub fn check_account(&mut self, key: &str, name: &str) {
        match User::from_name(name) {
            Ok(Some(_)) => self.ok("accounts", format!("`{name}` exists")),
            _ => self.fail(
                "accounts",
                format!("`{key}` names `{name}`, whom this machine does not know"),
                format!("# With the same uid on the master and every host:\nuseradd --system --create-home {name}"),
            ),
        }
    }

    pub fn check_program(&mut self, name: &str, purpose: &str, source: &str) {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut places = std::env::split_paths(&path).map(|directory| directory.join(name));
        match places.find(|place| access(place, AccessFlags::X_OK).is_ok()) {
            Some(place) => self.ok("programs", place.display()),
            None => self.fail(
                "programs",
                format!("`{name}`, which {purpose}, is not on PATH"),
                format!("# Install {source}, or add its directory to the daemon's PATH"),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_missing_is_named_with_its_fix() {
        let mut report = Report::default();
        report.check_disk(&std::env::temp_dir().join("not/yet"), u64::MAX);
        report.check_account("build_account", "no-such-user");
        report.check_program("no-such-program", "helps", "its package");
        report.check_program("sh", "runs scripts", "dash");
        let text = report.to_string();
        assert!(text.contains("useradd --system --create-home no-such-user"), "{text}");
        assert!(text.ends_with("Failures: 2. Warnings: 1."), "{text}");
    }
}
