//! The control groups, of version 1 or 2, in which the scheduler limits and counts a keeper.
//!
//! Processes that this agent or libvirt starts for a job do not inherit them, and are moved in.

use std::fs;
use std::path::{Component, Path, PathBuf};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use topcluster_machine::{FileError, OnFile};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobCgroups {
    cgroups: Vec<Cgroup>,
    earlier_oom_kills: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Cgroup {
    /// A list with commas, which is empty in version 2.
    controllers: String,
    directory: PathBuf,
}

impl JobCgroups {
    /// Leaves out the cgroups that the keeper shares with this agent. An unknown keeper has none.
    pub fn of(keeper: Option<Pid>) -> Result<Self, FileError> {
        let Some(keeper) = keeper else { return Ok(Self::default()) };
        let (mut cgroups, own) = (cgroups_of(keeper)?, cgroups_of(Pid::this())?);
        cgroups.retain(|cgroup| !own.contains(cgroup));
        Ok(Self { earlier_oom_kills: oom_kills(&cgroups), cgroups })
    }

    pub fn is_empty(&self) -> bool {
        self.cgroups.is_empty()
    }

    /// Memory that the process has touched stays charged where it was.
    pub fn admit(&self, process: Pid) -> Result<(), FileError> {
        self.cgroups.iter().try_for_each(|cgroup| cgroup.take(process))
    }

    /// Moves a process to this agent's cgroups, so that the scheduler does not kill it with the
    /// job.
    pub fn release(&self, process: Pid) -> Result<(), FileError> {
        let was_joined =
            |own: &&Cgroup| self.cgroups.iter().any(|it| it.controllers == own.controllers);
        cgroups_of(Pid::this())?.iter().filter(was_joined).try_for_each(|own| own.take(process))
    }

    /// Whether the kernel has killed one of their processes for want of memory since `of`.
    pub fn ran_out_of_memory(&self) -> bool {
        oom_kills(&self.cgroups) > self.earlier_oom_kills
    }
}

impl Cgroup {
    fn take(&self, process: Pid) -> Result<(), FileError> {
        let path = self.directory.join("cgroup.procs");
        fs::write(&path, process.to_string()).on("use", &path)
    }
}

fn oom_kills(cgroups: &[Cgroup]) -> u64 {
    let count = |file| {
        let text = fs::read_to_string(file).ok()?;
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse::<u64>().ok())
    };
    let files = |it: &Cgroup| ["memory.oom_control", "memory.events"].map(|f| it.directory.join(f));
    cgroups.iter().flat_map(files).filter_map(count).sum()
}

fn cgroups_of(process: Pid) -> Result<Vec<Cgroup>, FileError> {
    let read = |path: &str| fs::read(path).on("use", Path::new(path));
    let memberships = read(&format!("/proc/{process}/cgroup"))?;
    let mounts = read("/proc/self/mountinfo")?;
    Ok(locate(&String::from_utf8_lossy(&memberships), &String::from_utf8_lossy(&mounts)))
}

/// Leaves out hierarchies that are not mounted or only name processes. It also leaves out version
/// 1's `devices`, so QEMU keeps libvirt's list, which is narrower than a job's.
fn locate(memberships: &str, mounts: &str) -> Vec<Cgroup> {
    let find = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_outside = Path::new(path).components().any(|part| part == Component::ParentDir);
        if is_outside || controllers == "devices" || controllers.starts_with("name=") {
            return None;
        }
        // A later mount may cover an earlier one.
        let directory = mounts.lines().rev().find_map(|mount| {
            let (place, source) = mount.split_once(" - ")?;
            let is_its = match Vec::from_iter(source.split(' '))[..] {
                ["cgroup2", ..] => controllers.is_empty(),
                ["cgroup", _, options] => {
                    controllers.split(',').all(|name| options.split(',').any(|it| it == name))
                }
                _ => false,
            };
            let mut fields = place.split(' ').skip(3).filter(|_| is_its);
            let (root, point) = (fields.next()?, fields.next()?);
            Some(Path::new(point).join(Path::new(path).strip_prefix(root).ok()?))
        })?;
        Some(Cgroup { controllers: controllers.into(), directory })
    };
    memberships.lines().filter_map(find).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
30 25 0:26 / /sys/fs/cgroup/unified rw shared:10 - cgroup2 cgroup2 rw,nsdelegate
31 25 0:27 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd
32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
33 25 0:29 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
34 25 0:30 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
35 25 0:31 / /sys/fs/cgroup/devices rw - cgroup cgroup rw,devices";

    #[test]
    fn each_cgroup_is_found_under_its_own_hierarchys_mount() {
        let memberships = "7:pids:/job\n6:devices:/job\n5:memory:/box/job:1\n4:cpu,cpuacct:/job\n\
            3:cpuset:/../job\n1:name=systemd:/slurmd.service\n0::/slurmstepd.scope/job_7\n";
        let found = locate(memberships, MOUNTS).into_iter().map(|cgroup| cgroup.directory);
        let expected = ["memory/job:1", "cpu,cpuacct/job", "unified/slurmstepd.scope/job_7"];
        assert_eq!(Vec::from_iter(found), expected.map(|it| Path::new("/sys/fs/cgroup").join(it)));
    }

    #[test]
    fn only_a_new_kill_is_a_lack_of_memory_in_either_version() {
        for (file, before) in [
            ("memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n"),
            ("memory.events", "max 90\noom 5\noom_kill 2\noom_group_kill 0\n"),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let cgroup = Cgroup { controllers: String::new(), directory: directory.path().into() };
            let job = JobCgroups { cgroups: vec![cgroup], earlier_oom_kills: 2 };
            let seen = [before.into(), before.replace('2', "3")].map(|text: String| {
                fs::write(directory.path().join(file), text).unwrap();
                job.ran_out_of_memory()
            });
            assert_eq!(seen, [false, true], "{file}");
        }
    }

    #[test]
    fn a_keeper_beside_the_agent_has_none_of_its_own() {
        assert!(JobCgroups::of(Some(Pid::this())).unwrap().is_empty());
    }
}
