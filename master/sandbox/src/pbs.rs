//! OpenPBS in place of Slurm. The machine's installation appears at `/opt/pbs`, with state of the
//! sandbox's own.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use super::error::{Context, Result};
use super::layout::{self, FRONT, PBS_PREFIX, SandboxDir};
use super::mounts::{self, Pinned};
use super::settings::{Host, Settings};

const HOME: &str = "/var/lib/pbs";
pub(super) const SCRIPT: &str = "/etc/topcluster/pbs.sh";

pub(super) fn script(settings: &Settings) -> String {
    let host = |Host { name, spec, .. }| format!("{name}:{}:{}", spec.cores(), spec.memory_mib());
    let hosts: Vec<_> = settings.hosts().map(host).collect();
    format!("hosts='{}'\n{}", hosts.join(" "), include_str!("pbs.sh"))
}

pub(super) fn set_up_front(dir: &SandboxDir, installation: &Pinned) -> Result<()> {
    mounts::bind_read_only(installation.path(), PBS_PREFIX)?;
    mounts::bind(dir.state("pbs"), HOME)?;
    let conf =
        format!("PBS_SERVER={FRONT}\nPBS_EXEC={PBS_PREFIX}\nPBS_HOME={HOME}\nPBS_SCP=/bin/false\n");
    layout::write("/etc/pbs.conf", 0o644, conf)?;
    let commands = Path::new(PBS_PREFIX).join("bin");
    for command in std::fs::read_dir(&commands).on("list", &commands)?.flatten() {
        let link = Path::new("/usr/local/bin").join(command.file_name());
        if !link.exists() {
            symlink(command.path(), &link).on("create", link)?;
        }
    }
    // PBS's programs look for their libraries where they were installed, which a host may not see.
    layout::write("/etc/ld.so.conf.d/pbs.conf", 0o644, format!("{PBS_PREFIX}/lib\n"))?;
    Command::new("/sbin/ldconfig").arg("-X").status().map(drop).to("run ldconfig")
}

/// The cache's directory of images. PBS has its own, because its `registered` image has a MoM in
/// place of slurmd.
pub(super) fn images(settings: &Settings) -> &'static str {
    if settings.pbs.is_some() { "images-pbs" } else { "images" }
}

pub(super) fn set_up_host(dir: &SandboxDir, host: &Host) -> Result<()> {
    mounts::bind(dir.state(&host.name).join("pbs"), HOME)
}
