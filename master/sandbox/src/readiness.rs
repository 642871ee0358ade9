//! Waits until a sandbox that has just started can take jobs, or says which daemon is at fault.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::daemons::{self, LIBVIRT, MASTER, PBS_SERVER, SLURM, SUPERVISOR};
use super::error::{Context, Result, SandboxError};
use super::instance::Instance;
use super::layout::SandboxDir;
use super::settings::Settings;

/// The first start on a machine includes the accelerator probe, which boots a guest.
const TIMEOUT: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(50);
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 15;

pub(super) struct Startup<'a> {
    pub(super) dir: &'a SandboxDir,
    pub(super) settings: &'a Settings,
    pub(super) instance: &'a Instance,
}

#[derive(Deserialize)]
struct NodeRow {
    name: String,
    state: String,
}

#[derive(Deserialize)]
struct ImageRow {
    hosts: Vec<String>,
    state: String,
}

impl Startup<'_> {
    pub(super) fn until_ready(&self, progress: &mut dyn FnMut(&str)) -> Result<()> {
        self.until(progress, || Ok(self.unstarted_daemon()))?;
        self.until(progress, || match self.settings.pbs {
            Some(_) => self.unregistered_mom(),
            None => self.unregistered_slurmd(),
        })?;
        self.until(progress, || {
            Ok(self.ask(&["virsh", "uri"])?.is_none().then(|| LIBVIRT.daemon.into()))
        })?;
        if !self.settings.bare {
            self.until(progress, || self.unconnected_agent())?;
        }
        if !self.settings.bare && self.settings.no_shared_images {
            self.until(progress, || Ok(self.awaits_image()?.then(|| MASTER.into())))?;
        }
        Ok(())
    }

    /// Waits until `unready_daemon` names no daemon.
    fn until(
        &self,
        progress: &mut dyn FnMut(&str),
        unready_daemon: impl Fn() -> Result<Option<String>>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut next_report = Duration::from_secs(5);
        while let Some(daemon) = unready_daemon()? {
            if self.instance.ends_within(TICK)? {
                return Err(daemon_error(self.dir, SUPERVISOR, "ended"));
            }
            for each in daemons::all(self.settings) {
                let ended = self.instance.run_file(&format!("{}.ended", each.name));
                if let Ok(how) = fs::read_to_string(ended) {
                    return Err(daemon_error(self.dir, &each.name, how.trim_end()));
                }
            }
            if start.elapsed() > TIMEOUT {
                let problem = format!("is not ready after {} s", TIMEOUT.as_secs());
                return Err(daemon_error(self.dir, &daemon, &problem));
            }
            if start.elapsed() > next_report {
                progress(&format!("waiting for {daemon}"));
                next_report *= 3;
            }
        }
        Ok(())
    }

    /// If a daemon has not been started, the fault is with one that it waits for.
    fn unstarted_daemon(&self) -> Option<String> {
        let mut daemons = daemons::all(self.settings).into_iter();
        let waiting =
            daemons.find(|each| !self.instance.run_file(&format!("{}.pid", each.name)).exists())?;
        Some(waiting.after.last().map_or(waiting.name, |service| service.daemon.into()))
    }

    /// A resumed sandbox may have busy or drained nodes; that they answer is enough.
    fn unregistered_slurmd(&self) -> Result<Option<String>> {
        let Some(table) = self.ask(&["sinfo", "-hN", "--partition=batch", "--format=%N %T"])?
        else {
            return Ok(Some(SLURM.daemon.into()));
        };
        let answers = |name: &str| {
            let mut rows = table.lines().filter_map(|line| line.split_once(' '));
            rows.any(|(node, state)| node == name && state != "unknown" && !state.ends_with('*'))
        };
        Ok(self.settings.hosts().find(|host| !answers(&host.name)).map(|it| it.daemon("slurmd")))
    }

    fn unregistered_mom(&self) -> Result<Option<String>> {
        let Some(down) = self.ask(&["pbsnodes", "-l"])? else {
            return Ok(Some(PBS_SERVER.daemon.into()));
        };
        let is_down = |name: &str| {
            down.lines().any(|line| line.split(' ').next() == Some(name) && line.contains("down"))
        };
        Ok(self.settings.hosts().find(|host| is_down(&host.name)).map(|host| host.daemon("mom")))
    }

    fn unconnected_agent(&self) -> Result<Option<String>> {
        let answer = self.ask(&["topcluster", "nodes", "--json"])?;
        let Some(rows) = answer.and_then(|json| serde_json::from_str::<Vec<NodeRow>>(&json).ok())
        else {
            return Ok(Some(MASTER.into()));
        };
        let is_up = |name: &str| {
            rows.iter().any(|row| row.name == name && ["up", "drained"].contains(&&*row.state))
        };
        Ok(self.settings.hosts().find(|host| !is_up(&host.name)).map(|host| host.daemon("agent")))
    }

    /// Jobs are taken once one host offers an image, and the others copy it meanwhile.
    fn awaits_image(&self) -> Result<bool> {
        let answer = self.ask(&["topcluster", "image", "list", "--json"])?;
        let rows = answer.and_then(|json| serde_json::from_str::<Vec<ImageRow>>(&json).ok());
        Ok(rows
            .is_none_or(|rows| rows.iter().any(|it| it.hosts.is_empty() && it.state != "failed")))
    }

    /// The output of a command on the front node, if it succeeds in good time.
    fn ask(&self, words: &[&str]) -> Result<Option<String>> {
        let mut command = Command::new("/proc/self/exe");
        command.args(["sandbox", "exec", "--user", "root", "--dir"]).arg(self.dir.path());
        command.args(["--", "timeout", "10"]).args(words).env_clear().stdin(Stdio::null());
        let output = command.output().to("run a command in the sandbox")?;
        Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
    }
}

pub(super) fn daemon_error(dir: &SandboxDir, daemon: &str, problem: &str) -> SandboxError {
    let log = dir.log(daemon);
    let tail = tail(&log).unwrap_or_else(|error| format!("  ({error})"));
    SandboxError::Daemon { daemon: daemon.into(), problem: problem.into(), log, tail }
}

fn tail(log: &Path) -> std::io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().map(|line| format!("  {line}")).collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}
