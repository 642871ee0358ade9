//! `up` and `down`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{geteuid, setsid};
use topcluster_images::{self as image, DebianRelease, Recipe};
use topcluster_model::RunMode;

use super::daemons::SUPERVISOR;
use super::error::{Context, Result, SandboxError};
use super::instance::{self, Instance};
use super::layout::{self, SandboxDir};
use super::readiness::{Startup, daemon_error};
use super::settings::{Options, Settings};
use super::{cgroups, config, pbs, programs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Made,
    /// The sandbox was in that state already.
    Unneeded,
}

/// Returns when the sandbox can take jobs. If it fails, it leaves nothing running.
pub fn up(dir: &Path, options: Options, progress: &mut dyn FnMut(&str)) -> Result<Change> {
    require_root()?;
    // The sandbox's users must be able to read what is made for them.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    let dir = SandboxDir::new(dir)?;
    layout::make_dir(dir.logs())?;
    let _lock = lock_directory(&dir)?;
    if Instance::find(&dir)?.is_some() {
        return Ok(Change::Unneeded);
    }
    let settings = Settings::resolve(options, Settings::load(&dir)?)?;
    programs::find(&settings)?;
    config::write(&dir, &settings)?;
    let cache = layout::cache()?;
    let images = cache.join(pbs::images(&settings));
    layout::make_dir(&images)?;
    if !settings.bare {
        let own = topcluster_machine::this_machine().os;
        for release in [DebianRelease::Bookworm, DebianRelease::Trixie] {
            // A guest of the machine's own release has the machine's Slurm.
            let mode =
                if release.to_string() == own { RunMode::Registered } else { RunMode::Direct };
            let recipe = Recipe { mode, pbs: settings.pbs.clone(), ..Recipe::debian(release) };
            image::ensure(&recipe, &images, progress)?;
        }
    }
    settings.save(&dir)?;

    cgroups::remove(&dir)?;
    let started = start(&dir, &settings, &cache, progress);
    if started.is_err() {
        stop(&dir)?;
    }
    started.map(|()| Change::Made)
}

fn start(
    dir: &SandboxDir,
    settings: &Settings,
    cache: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<()> {
    if settings.realistic {
        cgroups::create(dir, &config::secret()?)?;
    }
    let instance = launch(dir, cache)?;
    if settings.realistic {
        detached("clean-up-cgroups", dir)?.spawn().to("start the cleaner of cgroups")?;
    }
    Startup { dir, settings, instance: &instance }.until_ready(progress)
}

/// Returns when no process of the sandbox is left. Its directory stays, for the next `up`.
pub fn down(dir: &Path) -> Result<Change> {
    require_root()?;
    let dir = SandboxDir::new(dir)?;
    if !dir.settings().exists() {
        return Ok(Change::Unneeded);
    }
    let _lock = lock_directory(&dir)?;
    stop(&dir)
}

fn stop(dir: &SandboxDir) -> Result<Change> {
    let change = match Instance::find(dir)? {
        Some(instance) => instance.stop().map(|()| Change::Made)?,
        None => Change::Unneeded,
    };
    cgroups::remove(dir).map(|()| change)
}

pub(super) fn require_root() -> Result<()> {
    if geteuid().is_root() { Ok(()) } else { Err(SandboxError::NotRoot) }
}

/// One `up` or `down` at a time works on a directory.
fn lock_directory(dir: &SandboxDir) -> Result<File> {
    let file = instance::open_lock(dir, "control")?;
    file.lock().on("lock", dir.path())?;
    Ok(file)
}

/// Prepares a hidden subcommand of `sandbox` that outlives this process.
fn detached(verb: &str, dir: &SandboxDir) -> Result<Command> {
    let mut command = Command::new(programs::this()?);
    command.args(["sandbox", verb, "--dir"]).arg(dir.path()).env_clear().current_dir("/");
    let log = layout::append_to(&dir.log(SUPERVISOR))?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    // SAFETY: the closure makes a system call and nothing else.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
    Ok(command)
}

fn launch(dir: &SandboxDir, cache: &Path) -> Result<Instance> {
    let mut command = detached("supervise", dir)?;
    command.env("TOPCLUSTER_CACHE", cache).stdout(Stdio::piped());
    let own = File::open("/proc/self/ns/pid").to("open the PID namespace")?;
    unshare(CloneFlags::CLONE_NEWPID).to("make a PID namespace")?;
    let supervisor = command.spawn();
    setns(own, CloneFlags::CLONE_NEWPID).to("return to the PID namespace")?;
    let mut supervisor = supervisor.to("start the supervisor")?;

    let built = supervisor.stdout.take().and_then(|pipe| BufReader::new(pipe).lines().next());
    let instance = if built.is_some() { Instance::find(dir)? } else { None };
    instance.ok_or_else(|| daemon_error(dir, SUPERVISOR, "could not build the nodes"))
}
