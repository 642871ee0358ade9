//! Edits to files in `/etc`.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;

use crate::error::{Cannot, Doing};

const HOSTS: &str = "/etc/hosts";
/// These marks end our lines in `/etc/hosts`: the job's nodes, and the guest's own name.
const JOB_MARK: &str = " # topcluster job";
const GUEST_MARK: &str = " # topcluster guest";

/// A missing file is empty.
pub(super) fn read(path: &str) -> Result<String, Cannot> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => Ok(String::from_utf8_lossy(&read.doing(format_args!("read {path}"))?).into()),
    }
}

/// Writes in place. After a rename or a truncation to nothing, ext4 would go to the disk at once,
/// and a guest that crashes is never used again anyway.
pub(super) fn write(path: &str, text: &str) -> Result<(), Cannot> {
    let write = || {
        // Images point some of these files at services that do not run here.
        if fs::symlink_metadata(path).is_ok_and(|found| found.is_symlink()) {
            fs::remove_file(path)?;
        }
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    };
    write().doing(format_args!("write {path}"))
}

pub(super) fn name_guest(name: &str, address: IpAddr) -> Result<(), Cannot> {
    let mut hosts = without(&read(HOSTS)?, GUEST_MARK);
    if !hosts.split_whitespace().any(|word| word == "localhost") {
        hosts.insert_str(0, "127.0.0.1 localhost\n");
    }
    write(HOSTS, &format!("{hosts}{address} {name}{GUEST_MARK}\n"))
}

pub(super) fn add_hosts<'a>(names: impl Iterator<Item = (&'a str, IpAddr)>) -> Result<(), Cannot> {
    let mut hosts = read(HOSTS)?;
    for (name, address) in names.filter(|(name, _)| !name.contains(char::is_whitespace)) {
        let _ = writeln!(hosts, "{address} {name}{JOB_MARK}");
    }
    write(HOSTS, &hosts)
}

pub(super) fn forget_hosts() -> Result<(), Cannot> {
    write(HOSTS, &without(&read(HOSTS)?, JOB_MARK))
}

fn without(hosts: &str, mark: &str) -> String {
    hosts.lines().filter(|line| !line.ends_with(mark)).flat_map(|line| [line, "\n"]).collect()
}
