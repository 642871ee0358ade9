//! Processes that this agent, or the next, must track without being their parent.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, SysconfVar, sysconf};
use serde::{Deserialize, Serialize};

use crate::files;

/// The start time tells a process from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pid: i32,
    born: u64,
}

/// Some fields of `/proc/PID/stat`.
struct Status {
    is_stopped: bool,
    has_ended: bool,
    cpu_ticks: u64,
    born: u64,
}

impl Status {
    fn of(pid: i32) -> Option<Self> {
        let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let line = String::from_utf8_lossy(&line);
        // The command's name comes first, in brackets, and may hold anything.
        let fields = Vec::from_iter(line.rsplit_once(") ")?.1.split(' '));
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            is_stopped: fields[0] == "T",
            has_ended: fields[0] == "Z",
            cpu_ticks: number(11)? + number(12)?,
            born: number(19)?,
        })
    }
}

impl Process {
    pub(crate) fn find(pid: i32) -> Option<Self> {
        Some(Self { pid, born: Status::of(pid)?.born })
    }

    fn status(self) -> Option<Status> {
        Status::of(self.pid).filter(|status| status.born == self.born)
    }

    /// Returns `None` once the process has ended.
    pub(crate) fn pid(self) -> Option<Pid> {
        self.status().filter(|status| !status.has_ended).map(|_| Pid::from_raw(self.pid))
    }

    pub(crate) fn kill(self) {
        if self.status().is_some() {
            let _ = kill(Pid::from_raw(self.pid), Signal::SIGKILL);
        }
    }

    pub(crate) fn cpu_seconds(self) -> Option<f64> {
        Some(self.status()?.cpu_ticks as f64 / sysconf(SysconfVar::CLK_TCK).ok()?? as f64)
    }

    pub(crate) fn peak_memory_mib(self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let kib = |key| {
            let value = status.lines().find_map(|line| line.strip_prefix(key))?;
            value.trim_end_matches("kB").trim().parse::<u64>().ok()
        };
        // The resident size leaves out huge pages that were set aside.
        Some((kib("VmHWM:")? + kib("HugetlbPages:").unwrap_or(0)).div_ceil(1024))
    }

    pub(crate) fn forget_peak_memory(self) {
        let _ = fs::write(format!("/proc/{}/clear_refs", self.pid), "5");
    }

    /// Schedulers suspend a job by a signal, or by freezing its control group.
    pub(crate) fn is_suspended(self) -> bool {
        let groups =
            || fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).unwrap_or_default();
        self.status()
            .is_some_and(|it| it.is_stopped || is_frozen(&groups(), Path::new("/sys/fs/cgroup")))
    }

    pub(crate) fn cpus(self) -> Option<CpuSet> {
        self.status().and(sched_getaffinity(Pid::from_raw(self.pid)).ok())
    }

    /// `own` gives the one processor of the thread that has a certain name, if it is to have one.
    pub(crate) fn confine_threads(
        self,
        cpus: &CpuSet,
        own: impl Fn(&str) -> Option<u32>,
    ) -> io::Result<()> {
        for path in files::entries(Path::new(&format!("/proc/{}/task", self.pid))) {
            let Some(thread) = path.file_name().and_then(|it| it.to_str()?.parse().ok()) else {
                continue;
            };
            let (name, mut one) = (fs::read_to_string(path.join("comm")), CpuSet::new());
            let own = name.ok().and_then(|name| one.set(own(&name)? as usize).ok());
            match sched_setaffinity(Pid::from_raw(thread), own.map_or(cpus, |()| &one)) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    pub(crate) fn network_namespace(self) -> io::Result<File> {
        File::open(format!("/proc/{}/ns/net", self.pid))
    }
}

pub(crate) fn offset_in(process: Pid, file: &Path) -> Option<u64> {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let wanted = identity(file)?;
    let mut open = files::entries(Path::new(&format!("/proc/{process}/fd")));
    let descriptor = open.find(|link| identity(link) == Some(wanted))?;
    let state = format!("/proc/{process}/fdinfo/{}", descriptor.file_name()?.display());
    fs::read_to_string(state).ok()?.lines().next()?.strip_prefix("pos:")?.trim().parse().ok()
}

fn is_frozen(groups: &str, root: &Path) -> bool {
    groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")).any(
        |(controller, group)| {
            let (file, frozen) = match controller {
                "" => (root.join(group).join("cgroup.events"), "frozen 1"),
                "freezer" => (root.join(controller).join(group).join("freezer.state"), "FROZEN"),
                _ => return false,
            };
            fs::read_to_string(file).is_ok_and(|state| state.contains(frozen))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_process_with_the_same_id_is_left_alone() {
        let mut child =
            std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let found = Process::find(child.id().cast_signed()).unwrap();
        Process { born: found.born - 1, ..found }.kill();
        assert!(child.wait().unwrap().success());
        assert_eq!(found.cpu_seconds(), None);
    }

    #[test]
    fn a_frozen_control_group_of_either_version_is_a_suspension() {
        let root = tempfile::tempdir().unwrap();
        for (groups, file, states) in [
            (
                "0::/slurm/job_7\n",
                "slurm/job_7/cgroup.events",
                ["populated 1\nfrozen 0\n", "populated 1\nfrozen 1\n"],
            ),
            (
                "4:memory:/\n6:freezer:/job_7\n",
                "freezer/job_7/freezer.state",
                ["THAWED\n", "FROZEN\n"],
            ),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            let seen = states.map(|state| {
                fs::write(&file, state).map(|()| is_frozen(groups, root.path())).unwrap()
            });
            assert_eq!(seen, [false, true], "{groups}");
        }
    }
}
