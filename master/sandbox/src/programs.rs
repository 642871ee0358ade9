//! Finds the programs that a sandbox runs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::error::{Context, Result, SandboxError};
use super::layout::{PATH, PROGRAMS};
use super::settings::Settings;

const SYSTEM: [&str; 8] =
    ["ip", "munged", "slurmctld", "slurmd", "sinfo", "libvirtd", "virsh", "qemu-system-x86_64"];
const ACCOUNTING: [&str; 4] = ["mariadbd", "mariadb-install-db", "slurmdbd", "sacctmgr"];
pub(super) const PLUGIN: &str = "spank.so";
const BUILD_HOST: &str = "cargo build -p topcluster-host";
const BUILD_NODE: &str = "cargo rustc -p topcluster-node --bin topcluster-node --profile guest \
                          -- -C target-feature=+crt-static -C relocation-model=static";

/// One of TopCluster's own programs.
pub(super) struct Program {
    pub(super) name: &'static str,
    pub(super) path: PathBuf,
}

pub(super) fn this() -> Result<PathBuf> {
    std::env::current_exe().to("find this program")
}

pub(super) fn find(settings: &Settings) -> Result<Vec<Program>> {
    let installed = |name| PATH.split(':').any(|dir| Path::new(dir).join(name).exists());
    let accounting = ACCOUNTING.into_iter().filter(|_| settings.realistic);
    if let Some(missing) = SYSTEM.into_iter().chain(accounting).find(|name| !installed(*name)) {
        return Err(SandboxError::NotInstalled(missing));
    }
    let this = this()?;
    let beside = this.parent().unwrap_or(Path::new("/")).to_owned();
    let mut programs = vec![Program { name: "topcluster", path: this }];
    if !settings.bare {
        let name = "topcluster-host";
        let path = candidates(name, &[beside.clone(), PROGRAMS.into()], BUILD_HOST)?.remove(0);
        programs.push(Program { name, path });
        let guest = beside.with_file_name("guest");
        programs.extend(plugin(&beside));
        programs.push(node_agent(&[beside, guest, PROGRAMS.into()])?);
    }
    Ok(programs)
}

/// Finds the plug-in for the machine's Slurm, as it is built or as it is packaged. Slurm passes over
/// one that is missing, and `doctor` then says so.
fn plugin(beside: &Path) -> Option<Program> {
    // Unlike the other commands, this one needs no configuration to print its version.
    let printed = Command::new("slurmd").arg("-V").env("PATH", PATH).output().ok()?.stdout;
    let version = String::from_utf8_lossy(&printed).split_whitespace().last()?.to_owned();
    let release = Vec::from_iter(version.split('.').take(2));
    let built = beside.join(format!("libtopcluster_spank_{}.so", release.concat()));
    let packaged = PathBuf::from(format!("/usr/lib/topcluster/spank-{}.so", release.join(".")));
    [built, packaged]
        .into_iter()
        .find(|path| path.is_file())
        .map(|path| Program { name: PLUGIN, path })
}

/// Finds a static node agent. A plain `cargo build` leaves a dynamic one beside `topcluster`, which
/// is passed over.
fn node_agent(directories: &[PathBuf]) -> Result<Program> {
    let name = "topcluster-node";
    let mut found = candidates(name, directories, BUILD_NODE)?;
    for path in found.clone() {
        if !needs_loader(&path).on("read the ELF headers of", &path)? {
            return Ok(Program { name, path });
        }
    }
    Err(SandboxError::NotStatic { path: found.remove(0), build: BUILD_NODE })
}

/// Finds at least one.
fn candidates(name: &'static str, places: &[PathBuf], build: &'static str) -> Result<Vec<PathBuf>> {
    let found = Vec::from_iter(places.iter().map(|dir| dir.join(name)).filter(|it| it.is_file()));
    if found.is_empty() {
        let searched: Vec<_> = places.iter().map(|dir| dir.display().to_string()).collect();
        return Err(SandboxError::NotBuilt { name, searched: searched.join(" or "), build });
    }
    Ok(found)
}

/// Whether a 64-bit little-endian ELF file has a `PT_INTERP` segment.
fn needs_loader(path: &Path) -> io::Result<bool> {
    fn field<const N: usize>(file: &File, offset: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }
    let file = File::open(path)?;
    if field(&file, 0)? != *b"\x7fELF\x02\x01" {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not an x86-64 program"));
    }
    let table = u64::from_le_bytes(field(&file, 0x20)?);
    let entry_size = u64::from(u16::from_le_bytes(field(&file, 0x36)?));
    for index in 0..u16::from_le_bytes(field(&file, 0x38)?) {
        let entry = table.saturating_add(u64::from(index) * entry_size);
        if u32::from_le_bytes(field(&file, entry)?) == nix::libc::PT_INTERP {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dynamic_node_agent_is_refused_with_the_command_that_builds_a_static_one() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/bin/sh", directory.path().join("topcluster-node")).unwrap();
        let refusal = node_agent(&[directory.path().into()]).err().unwrap().to_string();
        assert!(refusal.contains("linked dynamically") && refusal.contains("+crt-static"));
    }
}
