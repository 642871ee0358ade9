//! The cgroups of a realistic sandbox: a subtree below the caller's cgroup, which is the root of
//! the sandbox's cgroup namespace. In it, each slurmd makes a subtree named after its host.
//!
//! All nodes share the namespace, because cgroup v2 moves no process in from outside one, and a
//! host's QEMU starts on the front node.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};

use super::error::{Context, Result, SandboxError};
use super::instance::{self, Instance};
use super::layout::{self, FRONT, SandboxDir};
use super::{mounts, programs};

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "topcluster-sandbox-";
const TICK: Duration = Duration::from_millis(500);
const V1_CONTROLLERS: [&str; 5] = ["cpuacct", "cpuset", "devices", "freezer", "memory"];
const V2_CONTROLLERS: [&str; 3] = ["cpu", "cpuset", "memory"];

/// The cgroups that this process is in.
#[derive(Debug, PartialEq)]
pub(super) enum Membership {
    V1(Vec<Hierarchy>),
    V2(PathBuf),
}

#[derive(Debug, PartialEq)]
pub(super) struct Hierarchy {
    /// The controller that Slurm looks for.
    controller: &'static str,
    /// All of the hierarchy's controllers, separated by commas.
    controllers: String,
    cgroup: PathBuf,
}

impl Membership {
    pub(super) fn of_this_process() -> Result<Self> {
        Self::parse(&read("/proc/self/cgroup")?)
    }

    fn parse(text: &str) -> Result<Self> {
        let rows = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        if let [("", path)] = rows().collect::<Vec<_>>()[..] {
            return Ok(Self::V2(Path::new(ROOT).join(path)));
        }
        let hierarchy = |controller| {
            let row = rows().find(|(list, _)| list.split(',').any(|each| each == controller));
            let (list, path) = row.ok_or(SandboxError::NoController(controller))?;
            let cgroup = Path::new(ROOT).join(controller).join(path);
            Ok(Hierarchy { controller, controllers: list.into(), cgroup })
        };
        V1_CONTROLLERS.into_iter().map(hierarchy).collect::<Result<_>>().map(Self::V1)
    }
}

/// Makes the subtree and records its place in `dir`. This may re-execute the program under
/// systemd-run.
pub(super) fn create(dir: &SandboxDir, unique: &str) -> Result<()> {
    let name = format!("{PREFIX}{unique:.12}");
    let parents = match Membership::of_this_process()? {
        Membership::V1(hierarchies) => hierarchies.into_iter().map(|each| each.cgroup).collect(),
        Membership::V2(own) => vec![v2_parent(own, &name)?],
    };
    let lines = parents.iter().map(|parent| format!("{}\n", parent.join(&name).display()));
    layout::write(dir.cgroups(), 0o644, lines.collect::<String>())?;
    for parent in &parents {
        let cgroup = parent.join(&name);
        layout::make_dir(&cgroup)?;
        // A new cpuset of cgroup v1 is empty, and takes no process.
        if cgroup.starts_with(Path::new(ROOT).join("cpuset")) {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                set(&cgroup, file, &read(parent.join(file))?)?;
            }
        }
    }
    Ok(())
}

/// Apart from the root, a cgroup that has processes hands no controller down. So a caller in a
/// login session gets a scope of the sandbox's own from systemd, and runs this command again there.
fn v2_parent(own: PathBuf, name: &str) -> Result<PathBuf> {
    let stem = own.file_name().and_then(|name| name.to_str()?.strip_suffix(".scope"));
    if stem.is_some_and(|stem| stem.starts_with(PREFIX)) {
        move_to_leaf(&own, "up")?;
        return Ok(own);
    }
    let offered = read(own.join("cgroup.subtree_control"))?;
    let is_missing = |wanted: &&str| !offered.split_whitespace().any(|each| each == *wanted);
    match V2_CONTROLLERS.into_iter().find(is_missing) {
        None => Ok(own),
        Some(missing) if !Path::new("/run/systemd/system").exists() => {
            Err(SandboxError::NoController(missing))
        }
        Some(_) => {
            let mut command = Command::new("systemd-run");
            command.args(["--scope", "--quiet", "--collect", "--property=Delegate=yes", "--unit"]);
            command.arg(name).arg(programs::this()?).args(std::env::args_os().skip(1));
            Err(command.exec()).to("run systemd-run")
        }
    }
}

/// Moves this process to a leaf, so that `cgroup` can hand its controllers down.
fn move_to_leaf(cgroup: &Path, leaf: &str) -> Result<()> {
    layout::make_dir(cgroup.join(leaf))?;
    set(&cgroup.join(leaf), "cgroup.procs", "0")?;
    delegate_controllers(cgroup)
}

fn delegate_controllers(cgroup: &Path) -> Result<()> {
    let enable = |controller| set(cgroup, "cgroup.subtree_control", &format!("+{controller}"));
    V2_CONTROLLERS.into_iter().try_for_each(enable)
}

/// Moves the supervisor into the subtree, and makes that the root of a new cgroup namespace.
pub(super) fn enter(dir: &SandboxDir) -> Result<()> {
    let cgroups = recorded(dir)?;
    cgroups.iter().try_for_each(|cgroup| set(cgroup, "cgroup.procs", "0"))?;
    unshare(CloneFlags::CLONE_NEWCGROUP).to("make a cgroup namespace")?;
    if let (Membership::V2(_), [top]) = (Membership::of_this_process()?, &cgroups[..]) {
        move_to_leaf(top, FRONT)?;
        // Slurm expects systemd to have made this.
        layout::make_dir(top.join("system.slice"))?;
        delegate_controllers(&top.join("system.slice"))?;
    }
    Ok(())
}

/// Waits outside the sandbox for its end, however that comes, and removes its cgroups.
pub fn clean_up_cgroups(dir: &Path) -> Result<()> {
    instance::close_inherited();
    let dir = SandboxDir::new(dir)?;
    let cgroups = recorded(&dir)?;
    if let Some(instance) = Instance::find(&dir)? {
        while !instance.ends_within(TICK)? {
            // With cgroup v1, a job that Slurm has suspended cannot die, nor the sandbox around it.
            if instance.is_ending() {
                let all = cgroups.iter().flat_map(|cgroup| subtree(cgroup));
                all.for_each(|each| drop(set(&each, "freezer.state", "THAWED")));
            }
        }
    }
    cgroups.iter().try_for_each(|cgroup| remove_subtree(cgroup))
}

/// Mounts the subtree on this node at the usual place for cgroups.
pub(super) fn mount() -> Result<()> {
    match Membership::of_this_process()? {
        Membership::V2(_) => mounts::new("cgroup2", Path::new(ROOT), None),
        Membership::V1(hierarchies) => hierarchies.iter().try_for_each(|each| {
            let target = Path::new(ROOT).join(each.controller);
            layout::make_dir(&target)?;
            mounts::new("cgroup", &target, Some(&each.controllers))
        }),
    }
}

/// Removes the cgroups of a sandbox that has ended, without relying on `clean_up_cgroups`, whose
/// process may be gone.
pub(super) fn remove(dir: &SandboxDir) -> Result<()> {
    recorded(dir)?.iter().try_for_each(|cgroup| remove_subtree(cgroup))?;
    match fs::remove_file(dir.cgroups()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.on("remove", dir.cgroups()),
    }
}

fn recorded(dir: &SandboxDir) -> Result<Vec<PathBuf>> {
    let text = match fs::read_to_string(dir.cgroups()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        text => text.on("read", dir.cgroups())?,
    };
    Ok(text.lines().map(PathBuf::from).collect())
}

fn remove_subtree(cgroup: &Path) -> Result<()> {
    subtree(cgroup).iter().try_for_each(|each| match fs::remove_dir(each) {
        // `down` and `clean_up_cgroups` may both be at work.
        Err(_) if !each.exists() => Ok(()),
        outcome => outcome.on("remove", each),
    })
}

/// Children come before their parents.
fn subtree(cgroup: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| subtree(&child.path())).chain([cgroup.into()]).collect()
}

fn read(path: impl AsRef<Path>) -> Result<String> {
    fs::read_to_string(&path).on("read", path)
}

fn set(cgroup: &Path, file: &str, value: &str) -> Result<()> {
    let path = cgroup.join(file);
    fs::write(&path, value).on(&format!("write `{}` to", value.trim()), path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_unified_hierarchy_is_version_2() {
        let found = Membership::parse("0::/user.slice/session-3.scope\n").unwrap();
        assert_eq!(found, Membership::V2("/sys/fs/cgroup/user.slice/session-3.scope".into()));
    }

    #[test]
    fn a_hybrid_machine_is_version_1_and_needs_each_controller() {
        let text = "6:freezer:/\n5:devices:/\n4:memory:/a:b\n3:cpuset:/\n2:cpu,cpuacct:/c\n0::/\n";
        let Membership::V1(found) = Membership::parse(text).unwrap() else { panic!() };
        assert_eq!(found[0].controllers, "cpu,cpuacct");
        assert_eq!(found[0].cgroup, Path::new("/sys/fs/cgroup/cpuacct/c"));
        assert_eq!(found[4].cgroup, Path::new("/sys/fs/cgroup/memory/a:b"));
        let refusal = Membership::parse(&text.replace("4:memory", "4:pids")).unwrap_err();
        assert!(matches!(refusal, SandboxError::NoController("memory")));
    }
}
