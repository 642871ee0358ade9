//! What the host keeps on its disks, beside the limits. The budgets are the master's.

use std::path::Path;

use topcluster_doctor::{DiskUse, Report};
use topcluster_protocol::about::AboutMaster;

use crate::clean_states::{EXPIRY, MOST_STATES};
use crate::config::{Config, VmConfig};
use crate::files;
use crate::vm::failed::{CONSOLE, DISK, DOMAIN_LOG, Failed, KEPT_FOR_DAYS, MOST_LOGS};
use crate::vm::{DomainLogs, VmDir};

pub(super) fn examine(config: &Config, master: Option<&AboutMaster>, report: &mut Report) {
    let mut budget = |what, used, key, mib: Option<u64>| match mib {
        Some(mib) => report.check_budget(what, used, key, mib),
        None => report.show_use(what, used, format!("the master has not told its {key}")),
    };
    if let Some(applications) = config.relay_settings().applications {
        let (used, mib) =
            (DiskUse::within(&applications.prefix), master.and_then(|it| it.room_on_host_mib));
        budget("applications", used, "applications.room_on_host_mib", mib);
    }
    let (Some(vms), state_dir) = (&config.vms, &config.state_dir) else { return };
    let pooled =
        files::entries(&state_dir.join("vms")).filter_map(|it| VmDir::at(it).pooled_files());
    let used = DiskUse::of(pooled.flatten());
    budget("pooled VMs", used, "pool.disk_mib", master.map(|it| it.pool_disk_mib));
    let used = DiskUse::within(&state_dir.join("own-images"));
    budget("users' own images", used, "pool.images_mib", master.and_then(|it| it.pool_images_mib));
    examine_remains(vms, state_dir, report);
}

fn examine_remains(vms: &VmConfig, state_dir: &Path, report: &mut Report) {
    let (used, days) = (DiskUse::within(&state_dir.join("clean")), EXPIRY.as_secs() / (24 * 3600));
    let limit = format!("{} of at most {MOST_STATES}, each until {days} days unused", used.entries);
    report.show_use("clean states", used, limit);

    let failed = Failed::new(state_dir, vms.keep_failed_disks);
    for (what, kind, most) in [
        ("failed VMs' consoles", CONSOLE, MOST_LOGS.to_string()),
        ("failed VMs' QEMU logs", DOMAIN_LOG, MOST_LOGS.to_string()),
        ("failed VMs' disks", DISK, format!("{} (keep_failed_disks)", vms.keep_failed_disks)),
    ] {
        let used = DiskUse::of(failed.files(kind));
        let limit = format!("{} of at most {most}, each for {KEPT_FOR_DAYS} days", used.entries);
        report.show_use(what, used, limit);
    }

    let logs = DomainLogs::of_this_host();
    let used = DiskUse::of(logs.ours(&state_dir.join("vms")).map(|(log, _)| log));
    report.show_use("libvirt's logs", used, format!("{}, each until its VM is gone", used.entries));
}
