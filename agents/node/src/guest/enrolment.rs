//! `Join`: the scheduler's files, which stay in memory, and the script that starts its daemons.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path};
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use topcluster_protocol::guest::ENROLMENT_DIR;
use topcluster_protocol::node::{Enrolment, EnrolmentFile, FileSource};

use super::error::GuestError;
use super::{etc, key_disk, worker};
use crate::error::{Cannot, Doing};

const TAIL_BYTES: u64 = 2048;

pub(super) async fn join(enrolment: Enrolment) -> Result<(), GuestError> {
    fs::create_dir_all(ENROLMENT_DIR).doing(format_args!("create {ENROLMENT_DIR}"))?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some("tmpfs"), ENROLMENT_DIR, Some("tmpfs"), flags, Some("mode=755"))
        .doing(format_args!("mount {ENROLMENT_DIR}"))?;
    for file in &enrolment.files {
        write(file).doing(format_args!("write the enrolment's file `{}`", file.name))?;
    }
    etc::add_hosts(enrolment.hosts.iter().map(|(name, address)| (name.as_str(), *address)))?;

    // This is a file and not a pipe, since the daemons inherit it and outlive the script.
    let log = tempfile::tempfile_in(ENROLMENT_DIR).doing("make the enrolment's log")?;
    let run = async {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(&enrolment.script);
        shell.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        worker::child(shell, None).status().await
    };
    let status = run.await.doing("run the enrolment script")?;
    if status.success() {
        return Ok(());
    }
    Err(GuestError::Enrolment { status, output: tail(&log).unwrap_or_default() })
}

fn write(file: &EnrolmentFile) -> io::Result<()> {
    let mut parts = Path::new(&file.name).components();
    if !matches!((parts.next(), parts.next()), (Some(Component::Normal(_)), None)) {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    let path = Path::new(ENROLMENT_DIR).join(&file.name);
    let mut target = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    match &file.source {
        FileSource::Contents(contents) => target.write_all(contents),
        FileSource::OnKeyDisk { offset, length } => key_disk::copy(*offset, *length, &target),
        FileSource::OnHost(_) => {
            Err(io::Error::new(io::ErrorKind::NotFound, "the host agent sent no contents"))
        }
    }
}

fn tail(log: &File) -> io::Result<String> {
    let mut data = vec![0; TAIL_BYTES as usize];
    let count = log.read_at(&mut data, log.metadata()?.len().saturating_sub(TAIL_BYTES))?;
    Ok(String::from_utf8_lossy(&data[..count]).trim().into())
}

/// Overwrites the files first, because the guest's free memory is saved with the rest.
pub(super) fn erase() -> Result<(), Cannot> {
    let overwrite = |entry: &fs::DirEntry| {
        let mut file =
            File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(entry.path())?;
        io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)
    };
    for entry in fs::read_dir(ENROLMENT_DIR).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_file()) {
            overwrite(&entry).doing(format_args!("overwrite {}", entry.path().display()))?;
        }
    }
    key_disk::release_pages().doing("flush the key disk")?;
    match umount2(ENROLMENT_DIR, MntFlags::MNT_DETACH) {
        Err(Errno::EINVAL | Errno::ENOENT) => Ok(()),
        unmounted => unmounted.doing(format_args!("unmount {ENROLMENT_DIR}")),
    }
}
