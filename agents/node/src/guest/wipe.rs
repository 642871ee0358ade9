//! Removes all that a job can leave in a guest. Installed applications stay.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

use super::account::Owner;
use super::error::GuestError;
use super::{enrolment, etc, overlay};
use crate::error::{Cannot, Doing};
use crate::processes::Process;
use crate::share::Mounts;

/// These are emptied, whoever wrote there.
const SCRATCH: [&str; 5] = ["/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock"];
/// Searched for the owner's files, which get there through world-writable directories, through
/// set-id programs such as `crontab`, or from the scheduler.
const SPOOLS: [&str; 4] = ["/run", "/var/spool", "/var/mail", "/var/crash"];
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const KILL_INTERVAL: Duration = Duration::from_millis(5);
/// All but init and the caller.
const EVERYONE: Pid = Pid::from_raw(-1);

pub(super) fn everything_of(owner: &Owner, mounts: &mut Mounts) -> Result<(), GuestError> {
    // With no process left, nothing can swap a directory for a link while it is being removed.
    end_processes(owner.uid)?;
    mounts.remove()?;
    enrolment::erase()?;
    for directory in SCRATCH {
        remove_under(Path::new(directory), |_| true)?;
    }
    if owner.uid != 0 {
        for directory in SPOOLS {
            remove_under(Path::new(directory), |found| found.uid() == owner.uid)?;
        }
    }
    remove_ipc_objects()?;
    owner.remove()?;
    etc::forget_hosts()?;
    if crate::own_image::is_in_use() {
        overlay::check_unchanged(owner.uid)?;
    }
    nix::unistd::sync();
    Ok(())
}

/// Ends every process, except for the system services of an imported image.
fn end_processes(owner: u32) -> Result<(), GuestError> {
    let (began, spared) = (Instant::now(), [Pid::from_raw(1), getpid()]);
    let ours = read_proc(getpid(), "cgroup");
    let is_target = |pid: &Pid| {
        !spared.contains(pid)
            && !is_service(&read_proc(*pid, "cgroup"), &read_proc(*pid, "status"), &ours, owner)
    };
    let outcome = loop {
        // The kernel stops all processes at once, so no fork slips past the search.
        let _ = kill(EVERYONE, Signal::SIGSTOP);
        let running = Process::all().filter(|it| it.runs_user_code).map(|it| it.pid);
        let targets: Vec<_> = running.filter(is_target).collect();
        for pid in &targets {
            let _ = kill(*pid, Signal::SIGKILL);
        }
        match targets.first() {
            None => break Ok(()),
            Some(pid) if began.elapsed() > KILL_TIMEOUT => break Err(GuestError::Unkillable(*pid)),
            Some(_) => std::thread::sleep(KILL_INTERVAL),
        }
    };
    let _ = kill(EVERYONE, Signal::SIGCONT);
    outcome
}

fn read_proc(pid: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// Whether a process runs in a systemd unit other than the agent's, and not as the owner.
fn is_service(cgroups: &str, status: &str, ours: &str, owner: u32) -> bool {
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:")).unwrap_or_default();
    let is_owners = ids.split_whitespace().any(|id| id.parse() == Ok(owner));
    !is_owners && unit(cgroups).is_some_and(|theirs| Some(theirs) != unit(ours))
}

fn unit(cgroups: &str) -> Option<&str> {
    cgroups.split(['/', '\n']).find(|part| part.ends_with(".service"))
}

/// Removes the entries under `top` that match, and follows no link.
fn remove_under(top: &Path, matches: impl Fn(&fs::Metadata) -> bool) -> Result<(), Cannot> {
    let mut pending: Vec<PathBuf> = top.is_dir().then(|| top.into()).into_iter().collect();
    while let Some(directory) = pending.pop() {
        let mut clean = || {
            for entry in fs::read_dir(&directory)? {
                let entry = entry?;
                let found = entry.metadata()?;
                match (matches(&found), found.is_dir()) {
                    (true, true) => fs::remove_dir_all(entry.path())?,
                    (true, false) => fs::remove_file(entry.path())?,
                    (false, true) => pending.push(entry.path()),
                    (false, false) => {}
                }
            }
            io::Result::Ok(())
        };
        clean().doing(format_args!("clean {}", directory.display()))?;
    }
    Ok(())
}

fn remove_ipc_objects() -> Result<(), Cannot> {
    for kind in ["shm", "sem", "msg"] {
        let table = etc::read(&format!("/proc/sysvipc/{kind}"))?;
        for id in table.lines().filter_map(|line| line.split_whitespace().nth(1)?.parse().ok()) {
            // SAFETY: `IPC_RMID` reads no buffer.
            let result = unsafe {
                match kind {
                    "shm" => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                    "sem" => libc::semctl(id, 0, libc::IPC_RMID),
                    _ => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                }
            };
            Errno::result(result).doing(format_args!("remove the System V object {kind} {id}"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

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

    #[test]
    fn a_wipe_removes_links_and_not_what_they_point_to() {
        let (scratch, system) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(system.path().join("precious"), "").unwrap();
        fs::create_dir(scratch.path().join("inner")).unwrap();
        symlink(system.path(), scratch.path().join("link")).unwrap();
        symlink(system.path(), scratch.path().join("inner/link")).unwrap();

        remove_under(scratch.path(), fs::Metadata::is_file).unwrap();
        assert!(system.path().join("precious").exists());
        remove_under(scratch.path(), |_| true).unwrap();

        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
        assert!(system.path().join("precious").exists());
    }
}
