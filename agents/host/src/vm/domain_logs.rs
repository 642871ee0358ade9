//! libvirt's log of each domain, which it never removes. Every VM has a name of its own, so they
//! would pile up.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::files;

/// QEMU's command line, which begins a log, names the VM's disk within this.
const HEAD_BYTES: u64 = 32 << 10;

pub(crate) struct DomainLogs(PathBuf);

/// Of `NAME.log`, and of `NAME.log.1` and the like, which rotation leaves.
fn domain_of(log: &Path) -> Option<&str> {
    Some(log.file_name()?.to_str()?.rsplit_once(".log")?.0)
}

impl DomainLogs {
    /// Those of the system-wide libvirtd.
    pub(crate) fn of_this_host() -> Self {
        Self("/var/log/libvirt/qemu".into())
    }

    fn all_of(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        files::entries(&self.0).filter(|log| domain_of(log).is_some_and(&is_wanted)).collect()
    }

    /// Call it once the domain has ended. With `copy`, its latest log is first copied there.
    pub(crate) fn remove(&self, domain: &str, copy: Option<&Path>) {
        for log in self.all_of(|name| name == domain) {
            if let Some(copy) = copy.filter(|_| log.extension().is_some_and(|it| it == "log")) {
                let _ = fs::copy(&log, copy);
            }
            let _ = fs::remove_file(log);
        }
    }

    /// The logs of the domains whose disks lay under `vms_dir`, and whether each VM still exists.
    pub(crate) fn ours(&self, vms_dir: &Path) -> impl Iterator<Item = (PathBuf, bool)> {
        let prefix = format!("\"{}/", vms_dir.display());
        files::entries(&self.0).filter_map(move |log| {
            let mut head = Vec::new();
            File::open(&log).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
            let head = String::from_utf8_lossy(&head);
            let (vm, _) = head.split_once(&prefix)?.1.split_once('/')?;
            Some((log, vms_dir.join(vm).exists()))
        })
    }

    /// For the VMs that went while no agent ran, or under a release that left their logs.
    pub(super) fn remove_orphans(&self, vms_dir: &Path) {
        let (living, gone): (Vec<_>, Vec<_>) = self.ours(vms_dir).partition(|(_, exists)| *exists);
        let [living, gone] = [&living, &gone]
            .map(|logs| BTreeSet::from_iter(logs.iter().filter_map(|(log, _)| domain_of(log))));
        for log in self.all_of(|name| gone.contains(name) && !living.contains(name)) {
            let _ = fs::remove_file(log);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_logs_of_our_vms_that_are_gone_are_removed() {
        let [logs, vms] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (vms, domain_logs) = (vms.path(), DomainLogs(logs.path().into()));
        let command =
            |vms: &Path, id| format!("-blockdev '{{\"filename\":\"{}/{id}/disk", vms.display());
        for (name, text) in [
            ("site-vm1.log", command(vms, 1)),
            ("site-vm1.log.1.gz", String::new()),
            ("site-vm10.log", command(vms, 10)),
            ("site-vm10.log.0", String::new()),
            ("other-vm1.log", command(&Path::new("/srv").join(vms.strip_prefix("/").unwrap()), 1)),
        ] {
            fs::write(logs.path().join(name), text).unwrap();
        }
        let left = || {
            let names = files::entries(logs.path()).map(|it| domain_of(&it).unwrap().to_owned());
            Vec::from_iter(BTreeSet::from_iter(names))
        };
        fs::create_dir(vms.join("10")).unwrap();
        domain_logs.remove_orphans(vms);
        assert_eq!(left(), ["other-vm1", "site-vm10"]);
        domain_logs.remove("site-vm10", Some(&vms.join("copy")));
        assert_eq!(left(), ["other-vm1"]);
        assert_eq!(fs::read_to_string(vms.join("copy")).unwrap(), command(vms, 10));
    }
}
