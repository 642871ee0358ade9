//! What a master needs of its machine and its scheduler, and what it tells a host's doctor.

use std::time::{Duration, SystemTime};

use topcluster_doctor::{DiskUse, Report};
use topcluster_model::SchedulerKind;
use topcluster_protocol::about::AboutMaster;
use topcluster_protocol::tls::Credential;

use crate::certificate;
use crate::config::{Config, Scheduler};
use crate::scheduling::{NoPartitions, driver};

/// Room for the store and for logs.
const STATE_MIB: u64 = 2048;
const RENEWAL_TIME: Duration = Duration::from_secs(14 * 24 * 3600);
const DAY_SECONDS: u64 = 24 * 3600;

/// Needs no running master, and changes nothing.
pub async fn examine(config: &Config) -> Result<Report, NoPartitions> {
    let mut report = Report::default();
    driver(config)?.examine(&mut report).await;
    examine_keys(&config.scheduler, &mut report);
    report.check_disk(&config.state_dir, STATE_MIB);
    if let Some(account) = &config.service_account {
        report.check_account("service_account", account);
    }
    examine_listener(config, &mut report);
    examine_login_nodes(config, &mut report);
    examine_certificate(config, &mut report);
    if let Err(error) = config.check_masters() {
        report.fail("configuration", error, "# Set them in master.toml, or remove `masters`");
    }
    examine_storage(config, &mut report);
    Ok(report)
}

fn examine_keys(given: &Scheduler, report: &mut Report) {
    let not_slurm = given.kind != Some(SchedulerKind::Slurm);
    let not_pbs = given.kind != Some(SchedulerKind::Pbs);
    for (key, is_stray) in [
        ("virtual_partition", not_slurm && given.virtual_partition.is_some()),
        ("guest_account", not_slurm && given.guest_account.is_some()),
        ("register_guests", not_pbs && given.register_guests),
        ("host_set_resource", not_pbs && given.host_set_resource.is_some()),
    ] {
        if is_stray {
            let detail = format!("`{key}` is for another scheduler, and has no effect");
            report.warn("configuration", detail, "# Remove it from master.toml");
        }
    }
}

fn examine_login_nodes(config: &Config, report: &mut Report) {
    match config.api.listen.filter(|_| config.api.munge) {
        _ if config.scheduler.kind != Some(SchedulerKind::Slurm) => {}
        Some(address) => report.ok("login nodes", format!("ask at {address}, with MUNGE")),
        None => report.off(
            "login nodes",
            "cannot ask for their users, so there a wrong --os or --app is found only when its job starts",
            "# In master.toml, under [api], and then `master` and `ca` in plugstack.conf:\nlisten = \"0.0.0.0:7410\"\nmunge = true",
        ),
    }
}

fn examine_certificate(config: &Config, report: &mut Report) {
    if config.api.listen.is_none() || !config.api.certificate.exists() {
        return;
    }
    let fix = "# Replace `api.certificate` and `api.key`. The master needs no restart";
    let (expires, unnamed) = match certificate::examine(config) {
        Ok(found) => found,
        Err(error) => return report.fail("certificate", error, fix),
    };
    if !unnamed.is_empty() {
        let fix = "# Delete it and its key, and restart the master, which makes a pair for both.\n\
            # Copy the pair to the other master, and give users the new certificate";
        report.warn("certificate", format!("does not name {}", unnamed.join(" or ")), fix);
    }
    let date = humantime::format_rfc3339_seconds(expires);
    match expires.duration_since(SystemTime::now()) {
        Err(_) => report.fail("certificate", format!("expired at {date}"), fix),
        Ok(left) if left < RENEWAL_TIME => {
            report.warn("certificate", format!("expires at {date}"), fix)
        }
        Ok(_) => report.ok("certificate", format!("is good until {date}")),
    }
}

fn examine_listener(config: &Config, report: &mut Report) {
    let path = &config.agents.credential;
    let listen = "# In master.toml, under [agents]:\nlisten = \"0.0.0.0:7411\"";
    match config.agents.listen {
        None => return report.fail("agents", "no host can connect", listen),
        Some(address) if address.ip().is_loopback() && config.scheduler.kind.is_some() => {
            report.warn("agents", format!("only this machine can connect to {address}"), listen);
        }
        Some(address) => report.ok("agents", format!("connect to {address}")),
    }
    if let Err(error) = Credential::load(path) {
        let shown = path.display();
        let fix = format!(
            "# The master makes {shown} if it is absent. Copy it to every host, with mode 600"
        );
        match path.exists() {
            true => report.fail("agents", error, fix),
            false => report.warn("agents", "there is no credential yet", fix),
        }
    }
}

fn examine_storage(config: &Config, report: &mut Report) {
    // Whoever may not read it has been told so, and would see that nothing is used.
    if config.state_dir.read_dir().is_err() {
        return;
    }
    let (used, budgets) =
        (|name| DiskUse::within(&config.state_dir.join(name)), &config.applications);
    let keep = match config.jobs.keep.as_secs() {
        seconds @ 1.. if seconds % DAY_SECONDS == 0 => format!("{}d", seconds / DAY_SECONDS),
        _ => humantime::format_duration(config.jobs.keep).to_string(),
    };
    let age = format!("each job's for {keep} after its end (jobs.keep)");
    report.show_use("records in the store", used("store"), &age);
    report.show_use("logs, consoles and kept files", used("logs"), &age);
    let sent =
        format!("up to {} MiB for each user (jobs.max_files_mib)", config.jobs.max_files_mib);
    report.show_use("files sent with jobs", used("sent"), sent);
    report.show_use("downloads without a checksum", used("scratch"), "each until its job ends");
    report.check_budget(
        "packages",
        used("packages"),
        "applications.packages_mib",
        budgets.packages_mib,
    );
    report.check_budget(
        "kept builds",
        used("builds"),
        "applications.builds_mib",
        budgets.builds_mib,
    );
}

pub(crate) fn about(config: &Config) -> AboutMaster {
    AboutMaster {
        release: env!("CARGO_PKG_VERSION").into(),
        protocol: topcluster_protocol::VERSION,
        time: SystemTime::now(),
        scheduler: config.scheduler.kind,
        node_agent: config.agents.node_agent.clone().into(),
        host_socket: config.agents.host_socket.clone(),
        prefix: config.applications.prefix.clone(),
        pool_disk_mib: config.pool.disk_mib,
        pool_images_mib: Some(config.pool.images_mib),
        room_on_host_mib: Some(config.applications.room_on_host_mib),
    }
}
