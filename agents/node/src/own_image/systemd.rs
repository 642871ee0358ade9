//! Boots the systemd of a job's own image, beside the job that is running already.

use std::convert::Infallible;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use topcluster_oci::Config;

use super::config;
use crate::error::{Cannot, Doing};
use crate::processes::Processes;

/// The stand-in that runs `start`.
pub(crate) const COMMAND: &str = "start-systemd";
/// Asks process 1 to `take_over`. Only root can send it, and to systemd itself it is harmless.
pub(crate) const REQUEST: Signal = Signal::SIGUSR1;

const PROGRAMS: [&str; 2] = ["/usr/lib/systemd/systemd", "/lib/systemd/systemd"];
const SOCKET: &str = "/run/systemd/private";
const PATIENCE: Duration = Duration::from_secs(60);
const UNITS: &str = "/run/systemd/system";
/// The first would age files out of `/tmp`, and the second could hang up the agent's console.
const MASKED: [&str; 2] = ["systemd-tmpfiles-clean.timer", "getty.target"];
/// A usual boot empties `/tmp`, where the job has its files and may have a shared directory.
const WITHOUT_REMOVAL: &str = "[Service]\nExecStart=\nExecStart=/bin/systemd-tmpfiles --create --boot --exclude-prefix=/dev\n";

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoSystemd {
    #[error("the image has no systemd, so install it first")]
    Absent,
    #[error("the image's systemd has not come up; one older than 233 cannot use the VM's cgroups")]
    Silent,
    #[error("the image's systemd has not reached its default target")]
    Stuck,
    #[error(transparent)]
    System(#[from] Cannot),
}

fn program() -> Option<&'static Path> {
    PROGRAMS.map(Path::new).into_iter().find(|it| it.exists())
}

/// Whether the image is made to boot, which is how Podman decides to give it systemd.
pub(crate) fn is_command_of(config: &Config) -> bool {
    let command = config.entrypoint.iter().chain(&config.cmd).next().map(fs::canonicalize);
    matches!((command, program().map(fs::canonicalize)), (Some(Ok(a)), Some(Ok(b))) if a == b)
}

pub(crate) async fn boot_if_command(processes: &Processes) -> Result<(), NoSystemd> {
    if !is_command_of(&config().doing("read the image's configuration")?) {
        return Ok(());
    }
    processes.set_shared(true);
    let started = tokio::task::spawn_blocking(start).await;
    processes.set_shared(false);
    started.doing("start systemd")?
}

/// Returns when the image's enabled services have started. Blocks.
pub(crate) fn start() -> Result<(), NoSystemd> {
    program().ok_or(NoSystemd::Absent)?;
    kill(Pid::from_raw(1), REQUEST).doing("ask for systemd")?;
    let began = Instant::now();
    while !Path::new(SOCKET).exists() {
        if began.elapsed() > PATIENCE {
            return Err(NoSystemd::Silent);
        }
        thread::sleep(Duration::from_millis(50));
    }
    let reached = Command::new("/bin/systemctl").args(["start", "default.target"]).status();
    if reached.doing("run systemctl")?.success() { Ok(()) } else { Err(NoSystemd::Stuck) }
}

/// Turns this process into systemd. Returns only if that fails.
pub(crate) fn take_over() -> Cannot {
    let run = || -> io::Result<Infallible> {
        let (units, program) = (Path::new(UNITS), program().ok_or(io::ErrorKind::NotFound)?);
        let overrides = units.join("systemd-tmpfiles-setup.service.d");
        fs::create_dir_all(&overrides)?;
        fs::write(overrides.join("topcluster.conf"), WITHOUT_REMOVAL)?;
        MASKED.iter().try_for_each(|unit| symlink("/dev/null", units.join(unit)))?;
        // As in a container, it leaves the disks, the clock and the kernel's command line alone.
        Err(Command::new(program).env_clear().env("container", "topcluster").exec())
    };
    let Err(error) = run().doing("start systemd");
    error
}
