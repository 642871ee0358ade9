//! Finds what a job names on this node: file systems, paths within them, and where it starts.

use std::io;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use topcluster_model::escaping::unescape;
use topcluster_model::setup::{FileSystem, Mount, Slot};
use topcluster_protocol::node::Payload;

use super::directory::JobDirectory;
use super::error::JobError;
use crate::error::Doing;
use crate::share::is_shared;

/// Returns each file system's path, and makes the payload's paths within them absolute.
pub(super) fn resolve(
    payload: &mut Payload,
    directory: &JobDirectory,
) -> Result<Vec<PathBuf>, JobError> {
    let find = |(place, FileSystem { name, mount, free_bytes }): (usize, &FileSystem)| {
        let path = match mount {
            Mount::At(path) => Ok(path.into()),
            Mount::Home => std::env::home_dir().ok_or(io::ErrorKind::NotFound.into()),
            Mount::Private => directory.scratch(place),
        };
        let path =
            path.doing(format_args!("find the file system {name}")).map_err(JobError::JobFault)?;
        check_room(&path, *free_bytes, format!("use {} as {name}", path.display())).and(Ok(path))
    };
    let mounts: Vec<_> =
        payload.setup.file_systems.iter().enumerate().map(find).collect::<Result<_, _>>()?;
    for (slot, place) in payload.setup.rooted.clone() {
        if let Some(mount) = mounts.get(place) {
            root(payload, &slot, mount);
        }
    }
    Ok(mounts)
}

fn root(payload: &mut Payload, slot: &Slot, mount: &Path) {
    let within = |value: &str| match value.trim_start_matches('/') {
        "" => mount.to_owned(),
        relative => mount.join(relative),
    };
    let text = |value: &mut String| *value = within(value).to_string_lossy().into();
    let path = |value: &mut Option<PathBuf>| {
        *value = Some(within(&value.take().unwrap_or_default().to_string_lossy()))
    };
    match slot {
        Slot::Executable => text(&mut payload.executable),
        Slot::Argument(index) => payload.arguments.get_mut(*index).into_iter().for_each(text),
        Slot::Variable(name) => {
            let found = payload.environment.iter_mut().find(|(known, _)| known == name);
            found.into_iter().for_each(|(_, value)| text(value));
        }
        Slot::WorkingDirectory => path(&mut payload.working_directory),
        Slot::Input => path(&mut payload.input),
        Slot::Output => path(&mut payload.output),
        Slot::Error => path(&mut payload.error),
    }
}

pub(super) fn check_room(path: &Path, bytes: u64, action: String) -> Result<(), JobError> {
    let found = statvfs(path).doing(&action).map_err(JobError::JobFault)?;
    let free = found.blocks_available().saturating_mul(found.fragment_size());
    let (free_mib, needed_mib) = (free >> 20, bytes.div_ceil(1 << 20));
    if free < bytes { Err(JobError::NoRoom { action, free_mib, needed_mib }) } else { Ok(()) }
}

/// Where a payload starts. `private` is the job's own directory, which is removed with it.
pub(super) fn working_directory(
    payload: &Payload,
    private: &Path,
    in_guest: bool,
) -> Result<PathBuf, JobError> {
    let Some(named) = &payload.working_directory else { return Ok(private.into()) };
    let is_script = payload.setup.script.is_some();
    let path = private.join(unescape(&named.to_string_lossy()));
    let made = if is_script { Ok(()) } else { std::fs::create_dir_all(&path) };
    let usable = made.and_then(|()| Ok(access(&path.join(""), AccessFlags::X_OK)?));
    // A job that stages its results out has said what is to outlast it.
    let stages_out = payload.setup.staging.iter().any(|transfer| transfer.target.is_some());
    match usable {
        Err(_) if is_script && stages_out => Ok(private.into()),
        Ok(()) if is_script && !stages_out && in_guest && !is_shared(&path) => {
            return Err(JobError::OnlyInGuest(path));
        }
        usable => usable.map(|()| path.clone()),
    }
    .doing(format_args!("use {} as the working directory", path.display()))
    .map_err(JobError::JobFault)
}
