//! Ends every process of a guest but its system's services, which only an imported image has.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

use super::GuestError;
use crate::processes::Process;

const PATIENCE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_millis(5);
/// All but init and the caller.
const EVERYONE: Pid = Pid::from_raw(-1);

pub(super) fn end_processes(owner: u32) -> Result<(), GuestError> {
    let (began, spared) = (Instant::now(), [Pid::from_raw(1), getpid()]);
    let ours = read(getpid(), "cgroup");
    let is_doomed = |pid: &Pid| {
        !spared.contains(pid)
            && !is_service(&read(*pid, "cgroup"), &read(*pid, "status"), &ours, owner)
    };
    let outcome = loop {
        // The kernel signals them at once, so no fork slips past the search.
        let _ = kill(EVERYONE, Signal::SIGSTOP);
        let running = Process::all().filter(|it| it.runs_user_code).map(|it| it.pid);
        let doomed: Vec<_> = running.filter(is_doomed).collect();
        for pid in &doomed {
            let _ = kill(*pid, Signal::SIGKILL);
        }
        match doomed.first() {
            None => break Ok(()),
            Some(pid) if began.elapsed() > PATIENCE => break Err(GuestError::Unkillable(*pid)),
            Some(_) => std::thread::sleep(INTERVAL),
        }
    };
    let _ = kill(EVERYONE, Signal::SIGCONT);
    outcome
}

/// A process that has gone has empty files.
fn read(pid: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// Whether systemd runs it, in another unit than the agent's and for another user than the owner.
fn is_service(cgroups: &str, status: &str, ours: &str, owner: u32) -> bool {
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:")).unwrap_or_default();
    let is_owners = ids.split_whitespace().any(|id| id.parse() == Ok(owner));
    !is_owners && unit(cgroups).is_some_and(|theirs| Some(theirs) != unit(ours))
}

fn unit(cgroups: &str) -> Option<&str> {
    cgroups.split(['/', '\n']).find(|part| part.ends_with(".service"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_units_processes_of_other_users_are_spared() {
        let ours = "0::/system.slice/topcluster-node.service\n";
        let (root, owner) = ("Uid:\t0\t0\t0\t0\n", "Uid:\t1000\t0\t0\t0\n");
        let udev = "0::/system.slice/systemd-udevd.service/udev\n";
        assert!(is_service(udev, root, ours, 1000));
        assert!(!is_service(udev, owner, ours, 1000));
        assert!(!is_service("0::/system.slice/topcluster-node.service/job\n", root, ours, 1000));
        assert!(!is_service("0::/\n", root, "0::/\n", 1000));
    }
}
