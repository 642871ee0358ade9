//! Finds the file systems that a job names on this node, and the paths within them.

use std::io;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use topcluster_model::setup::{FileSystem, Mount, Slot};
use topcluster_protocol::node::Payload;

use super::directory::JobDirectory;
use crate::{Cannot, Doing};

/// Returns where each lies, having made the payload's values within them absolute.
pub(super) fn resolve(
    payload: &mut Payload,
    directory: &JobDirectory,
) -> Result<Vec<PathBuf>, Cannot> {
    let find = |(place, FileSystem { name, mount, free_bytes }): (usize, &FileSystem)| {
        let path = match mount {
            Mount::At(path) => Ok(path.into()),
            Mount::Home => std::env::home_dir().ok_or(io::ErrorKind::NotFound.into()),
            Mount::Private => directory.scratch(place),
        };
        let path = path.doing(format_args!("find the file system {name}"))?;
        has_room(&path, *free_bytes).doing(format_args!("use {} as {name}", path.display()))?;
        Ok(path)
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

pub(super) fn has_room(path: &Path, bytes: u64) -> io::Result<()> {
    let found = statvfs(path)?;
    let free = found.blocks_available().saturating_mul(found.fragment_size());
    if free < bytes {
        let (free, needed) = (free >> 20, bytes.div_ceil(1 << 20));
        return Err(io::Error::other(format!(
            "it has {free} MiB free, and the job asks for {needed}"
        )));
    }
    Ok(())
}
