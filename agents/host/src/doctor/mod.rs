//! `--doctor`: what this host lacks, and how to fix it. It can run beside the agent.

mod distribution;
mod selinux;
mod storage;
mod vms;

use std::path::Path;
use std::time::{Duration, SystemTime};

use topcluster_doctor::Report;
use topcluster_model::SchedulerKind;
use topcluster_protocol::VERSION;
use topcluster_protocol::about::AboutMaster;
use topcluster_protocol::tls::Credential;
use topcluster_relay::{EnquiryError, enquire};

use self::distribution::Distribution;
use crate::config::Config;

const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// Beyond this, logs and the times of files mislead.
const NOTICEABLE_SKEW: Duration = Duration::from_secs(5);
/// MUNGE's credentials last five minutes, and a guest takes its clock from its host.
const FATAL_SKEW: Duration = Duration::from_secs(300);
/// Room for applications, or for the disks of running VMs.
const WORKING_MIB: u64 = 4096;

pub(crate) async fn examine(config: &Config) -> Report {
    let mut report = Report::default();
    let master = ask_master(config, &mut report).await;
    node_agent(&config.node_agent, &mut report).await;
    if let Some(master) = &master {
        compare_with_master(config, master, &mut report);
        if master.scheduler == Some(SchedulerKind::Slurm) {
            plugin(&mut report).await;
        }
    }
    if let Some(applications) = config.relay_settings().applications {
        report.check_disk(&applications.prefix, WORKING_MIB);
        applications.build_account.inspect(|name| report.check_account("build_account", name));
    }
    match &config.vms {
        Some(vms) => {
            let pool_mib = master.as_ref().map_or(0, |master| master.pool_disk_mib);
            report.check_disk(&config.state_dir, pool_mib.saturating_add(WORKING_MIB));
            vms::examine(vms, &config.state_dir, &mut report).await;
        }
        None => {
            let install = Distribution::of_this_host().install_libvirt;
            let fix = format!("# Unless `enabled = false` under [vms] turns them off:\n{install}");
            report.off("VMs", "this host runs none", fix)
        }
    }
    storage::examine(config, master.as_ref(), &mut report);
    report
}

async fn ask_master(config: &Config, report: &mut Report) -> Option<AboutMaster> {
    let path = config.credential.display();
    let copy = format!("# Copy the master's agents.pem to {path}, with mode 600");
    let credential = Credential::load(&config.credential);
    let credential = credential.map_err(|error| report.fail("master", error, &copy)).ok()?;
    let (mut active, mut problems) = (None, Vec::new());
    for address in &config.masters {
        let before = SystemTime::now();
        match enquire(&credential, address).await {
            Ok(master) => {
                report.ok("master", format!("answers at {address}"));
                // This is a lower bound on the difference between the two clocks.
                let ahead = before.duration_since(master.time);
                let skew = ahead.or(master.time.duration_since(SystemTime::now()));
                clock(skew.unwrap_or_default(), report);
                active = Some(master);
            }
            Err(error) => problems.push((address, error)),
        }
    }
    for (address, error) in problems {
        let (detail, fix) = match error {
            EnquiryError::Standby if active.is_some() => {
                report.ok("master", format!("stands by at {address}"));
                continue;
            }
            EnquiryError::Standby => (
                format!("{address} is the standby"),
                "# List both masters in `master`, and open their ports to this host",
            ),
            EnquiryError::Stranger(error) => {
                (format!("{address} has another credential: {error}"), &*copy)
            }
            error => (
                format!("does not answer at {address}: {error}"),
                "# Start it, open its port to this host, and compare `master` here with its `agents.listen`",
            ),
        };
        match active {
            Some(_) => report.warn("master", detail, fix),
            None => report.fail("master", detail, fix),
        }
    }
    active
}

fn clock(skew: Duration, report: &mut Report) {
    let detail = format!("is {:.1} s from the master's", skew.as_secs_f64());
    let fix = "# On both machines:\ntimedatectl set-ntp true";
    match skew {
        _ if skew >= FATAL_SKEW => report.fail("clock", detail, fix),
        _ if skew >= NOTICEABLE_SKEW => report.warn("clock", detail, fix),
        _ => report.ok("clock", detail),
    }
}

async fn node_agent(path: &Path, report: &mut Report) {
    let shown = path.display();
    let fix = format!("# Install topcluster-node {RELEASE} as {shown}, or correct `node_agent`");
    match tokio::process::Command::new(path).arg("--version").output().await {
        Ok(output) if String::from_utf8_lossy(&output.stdout).trim().ends_with(RELEASE) => {}
        Ok(_) => report.fail("versions", format!("{shown} is not of this release"), fix),
        Err(error) => report.fail("versions", format!("cannot run {shown}: {error}"), fix),
    }
}

/// slurmstepd loads the same plug-ins as srun does here.
async fn plugin(report: &mut Report) {
    let help = tokio::process::Command::new("srun").arg("--help").output().await;
    match help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--os=")) {
        true => report.ok("plug-in", "Slurm loads it here"),
        false => report.off(
            "plug-in",
            "Slurm does not load it here, so a job of `sbatch --os` would ignore that option",
            "# If login nodes have it, install topcluster-slurm and copy their plugstack.conf",
        ),
    }
}

fn compare_with_master(config: &Config, master: &AboutMaster, report: &mut Report) {
    let apart = format!("the master is {}, and this agent {RELEASE}", master.release);
    let upgrade = "# Upgrade the older of the two";
    if master.protocol != VERSION {
        report.fail("versions", format!("{apart}, which it cannot serve"), upgrade);
    } else if master.release != RELEASE {
        report.warn("versions", apart, upgrade);
    }
    report.otherwise_ok("versions", format!("the master and both agents are {RELEASE}"));

    let own = config.relay_settings();
    let prefix = own.applications.as_ref().map_or(&master.prefix, |it| &it.prefix);
    for (key, here, there) in [
        ("socket", &own.socket, &master.host_socket),
        ("node_agent", &config.node_agent, &master.node_agent),
        ("prefix", prefix, &master.prefix),
    ] {
        if here != there {
            let (here, there) = (here.display(), there.display());
            let fix = format!("# In this host's configuration:\n{key} = \"{there}\"");
            report.fail("paths", format!("`{key}` is {here}, but the master expects {there}"), fix);
        }
    }
    report.otherwise_ok("paths", "are those that the master expects");

    let purpose = "tells whether this host is cut off";
    match master.scheduler {
        Some(SchedulerKind::Slurm) => report.check_program("scontrol", purpose, "Slurm's commands"),
        Some(SchedulerKind::Pbs) => report.check_program("qstat", purpose, "PBS's commands"),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_fails_only_where_munge_would() {
        for (seconds, start) in [(1, "ok"), (10, "WARN"), (300, "FAIL")] {
            let mut report = Report::default();
            clock(Duration::from_secs(seconds), &mut report);
            assert!(report.to_string().starts_with(start), "{report}");
        }
    }
}
