//! OpenPBS in place of Slurm. The machine's installation appears at `/opt/pbs`, with state of the
//! sandbox's own.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use toml::{Table, toml};

use super::daemons::{Address, Daemon, Service};
use super::error::{Attempt, Result, SandboxError};
use super::layout::{self, FRONT, SiteDir};
use super::mounts::{self, Pinned};
use super::settings::{Host, Settings};

const EXEC: &str = "/opt/pbs";
const HOME: &str = "/var/lib/pbs";
const SCRIPT: &str = "/etc/topcluster/pbs.sh";

const COMM: Service = Service { daemon: "pbs_comm", at: Address::Port(17001) };
/// Offered once it has its queue and nodes.
pub(super) const SERVER: Service =
    Service { daemon: "pbs_server", at: Address::Socket("/run/pbs-configured") };

/// Where OpenPBS is installed on the machine.
pub(super) fn installation() -> Result<PathBuf> {
    let named = std::env::var_os("TOPCLUSTER_OPENPBS").filter(|path| !path.is_empty());
    let prefix = named.map_or_else(|| EXEC.into(), PathBuf::from);
    match prefix.join("sbin/pbs_server").is_file() {
        true => prefix.canonicalize().on("resolve", &prefix),
        false => Err(SandboxError::NoPbs(prefix)),
    }
}

pub(super) fn scheduler_table() -> Table {
    toml! {
        kind = "pbs"
        queues = ["batch"]
        register_guests = true
    }
}

pub(super) fn script(settings: &Settings) -> String {
    let host = |Host { name, spec, .. }| format!("{name}:{}:{}", spec.cores(), spec.memory_mib());
    let hosts: Vec<_> = settings.hosts().map(host).collect();
    format!("hosts='{}'\n{}", hosts.join(" "), include_str!("pbs.sh"))
}

pub(super) fn set_up_front(dir: &SiteDir, installation: &Pinned) -> Result<()> {
    mounts::bind_read_only(installation.path(), EXEC)?;
    mounts::bind(dir.state("pbs"), HOME)?;
    let conf =
        format!("PBS_SERVER={FRONT}\nPBS_EXEC={EXEC}\nPBS_HOME={HOME}\nPBS_SCP=/bin/false\n");
    layout::write("/etc/pbs.conf", 0o644, conf)?;
    let commands = Path::new(EXEC).join("bin");
    for command in std::fs::read_dir(&commands).on("list", &commands)?.flatten() {
        let link = Path::new("/usr/local/bin").join(command.file_name());
        if !link.exists() {
            symlink(command.path(), &link).on("create", link)?;
        }
    }
    // Its programs look for their libraries where they were installed, which a host may not see.
    layout::write("/etc/ld.so.conf.d/pbs.conf", 0o644, format!("{EXEC}/lib\n"))?;
    Command::new("/sbin/ldconfig").arg("-X").status().map(drop).to("run ldconfig")
}

/// In the cache. Its `debian-12` has a MoM, so it is apart from Slurm's.
pub(super) fn images(settings: &Settings) -> &'static str {
    if settings.pbs.is_some() { "images-pbs" } else { "images" }
}

pub(super) fn set_up_host(dir: &SiteDir, host: &Host) -> Result<()> {
    mounts::bind(dir.state(&host.name).join("pbs"), HOME)
}

pub(super) fn mom(host: &Host) -> String {
    format!("{}-mom", host.name)
}

pub(super) fn daemons(settings: &Settings) -> Vec<Daemon> {
    let on = |node: &str, name: &str, role: &str, after| Daemon {
        name: name.into(),
        node: Some(node.into()),
        command: format!("sh {SCRIPT} {role}"),
        after,
    };
    let mut daemons = vec![
        on(FRONT, COMM.daemon, "comm", &[]),
        on(FRONT, SERVER.daemon, "server", &[COMM]),
        on(FRONT, "pbs_sched", "sched", &[SERVER]),
    ];
    daemons.extend(settings.hosts().map(|host| on(&host.name, &mom(&host), "mom", &[SERVER])));
    daemons
}
