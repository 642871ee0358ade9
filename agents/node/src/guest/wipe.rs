//! Removes all that a job can leave in a guest. Installed applications stay.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::account::Owner;
use super::{GuestError, enrolment, etc, purge};
use crate::share::Mounts;
use crate::{Cannot, Doing};

/// Emptied, whoever wrote there.
const SCRATCH: [&str; 5] = ["/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock"];
/// Searched for the owner's files, which get there through world-writable directories, through
/// set-id programs such as `crontab`, or from the scheduler.
const SPOOLS: [&str; 4] = ["/run", "/var/spool", "/var/mail", "/var/crash"];

pub(super) fn everything_of(owner: &Owner, mounts: &mut Mounts) -> Result<(), GuestError> {
    // With no process left, nothing can swap a directory for a link while it is being removed.
    purge::end_processes(owner.uid)?;
    mounts.remove()?;
    enrolment::erase()?;
    for directory in SCRATCH {
        sweep(directory, |_| true)?;
    }
    if owner.uid != 0 {
        for directory in SPOOLS {
            sweep(directory, |found| found.uid() == owner.uid)?;
        }
    }
    remove_ipc_objects()?;
    owner.remove()?;
    etc::forget_hosts()?;
    nix::unistd::sync();
    Ok(())
}

/// Removes what is `doomed` under `top`. It follows no link.
fn sweep(top: impl AsRef<Path>, doomed: impl Fn(&fs::Metadata) -> bool) -> Result<(), Cannot> {
    let top = top.as_ref();
    let mut pending: Vec<PathBuf> = top.is_dir().then(|| top.into()).into_iter().collect();
    while let Some(directory) = pending.pop() {
        let mut clean = || {
            for entry in fs::read_dir(&directory)? {
                let entry = entry?;
                let found = entry.metadata()?;
                match (doomed(&found), found.is_dir()) {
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

/// System V shared memory, semaphores and message queues.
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
    fn a_sweep_removes_links_and_not_what_they_point_to() {
        let (scratch, system) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(system.path().join("precious"), "").unwrap();
        fs::create_dir(scratch.path().join("inner")).unwrap();
        symlink(system.path(), scratch.path().join("link")).unwrap();
        symlink(system.path(), scratch.path().join("inner/link")).unwrap();

        sweep(scratch.path(), fs::Metadata::is_file).unwrap();
        assert!(system.path().join("precious").exists());
        sweep(scratch.path(), |_| true).unwrap();

        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
        assert!(system.path().join("precious").exists());
    }
}
