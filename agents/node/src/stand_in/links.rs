//! Where a guest's commands find the stand-ins.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use topcluster_protocol::guest::AGENT_PATH;
use topcluster_protocol::node::Launch;

use super::arguments::HOST_COMMANDS;
use crate::own_image::systemd;
use crate::steps::{DEFAULT_PATH, Environment};

/// These stand in for nothing of the scheduler's.
pub(super) const OWN_COMMANDS: [&str; 6] =
    ["module", "ml", "ssh", "sudo", "entrypoint", systemd::COMMAND];
/// A login shell sets a `PATH` of its own, which has the second of these.
const DIRECTORIES: [&str; 2] = ["/run/topcluster/commands", "/usr/local/bin"];
/// The host's `module` is a function that runs a program of the host's.
const MODULE_FUNCTIONS: [&str; 4] = ["module", "ml", "_module_raw", "switchml"];

/// Makes the links that this job needs, and removes the others. A file of the image's is left alone.
pub(crate) fn link(launch: &Launch, is_registered: bool) -> io::Result<()> {
    let scheduler = launch.allocation.as_ref().and_then(|it| Some(it.job.as_ref()?.scheduler));
    let of_host = HOST_COMMANDS.iter().flat_map(|(kind, names)| {
        // A registered guest has the real commands, but a job that it submits must inherit its system.
        let count = if is_registered { 1 } else { names.len() };
        (0..)
            .zip(*names)
            .map(move |(index, name)| (*name, Some(*kind) == scheduler && index < count))
    });
    let own = OWN_COMMANDS.map(|name| match name {
        "sudo" => (name, launch.software.root),
        "entrypoint" => (name, launch.software.image.is_some()),
        systemd::COMMAND => (name, launch.software.root && launch.software.image.is_some()),
        _ => (name, true),
    });
    let all = Vec::from_iter(of_host.chain(own));
    for directory in DIRECTORIES.map(Path::new) {
        fs::create_dir_all(directory)?;
        for (name, is_wanted) in &all {
            let path = directory.join(name);
            match is_wanted {
                true => match symlink(AGENT_PATH, path) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    linked => linked?,
                },
                false if is_link(&path) => fs::remove_file(path)?,
                false => {}
            }
        }
    }
    Ok(())
}

pub(super) fn is_link(path: &Path) -> bool {
    fs::read_link(path).is_ok_and(|target| target == Path::new(AGENT_PATH))
}

/// The program that a stand-in hides, if the image has one.
pub(super) fn images_own(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file() && !is_link(it))
}

/// Changes `PATH` only if it would miss the stand-ins, as one does that leads to the host's own
/// commands in a shared directory.
pub(crate) fn put_on_path(environment: &mut Environment) {
    for name in MODULE_FUNCTIONS {
        environment.remove(OsStr::new(&format!("BASH_FUNC_{name}%%")));
        environment.remove(OsStr::new(&format!("BASH_FUNC_{name}()")));
    }
    let path = environment.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    let names = HOST_COMMANDS.map(|(_, names)| names[0]);
    let Some(name) = names.iter().find(|name| is_link(&Path::new(DIRECTORIES[0]).join(name)))
    else {
        return;
    };
    let found = std::env::split_paths(path).map(|it| it.join(name)).find(|it| it.is_file());
    if !found.is_some_and(|found| is_link(&found)) {
        *path = OsString::from_iter([DIRECTORIES[0].as_ref(), ":".as_ref(), &**path]);
    }
}
