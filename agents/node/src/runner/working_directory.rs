//! Where a payload starts.

use std::io;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{FUSE_SUPER_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};
use topcluster_model::escaping::unescape;
use topcluster_protocol::node::Payload;

use crate::{Cannot, Doing};

/// `private` is the job's own directory, which is removed with it.
pub(super) fn find(payload: &Payload, private: &Path, in_guest: bool) -> Result<PathBuf, Cannot> {
    let Some(named) = &payload.working_directory else { return Ok(private.into()) };
    let is_script = payload.setup.script.is_some();
    let path = private.join(unescape(&named.to_string_lossy()));
    let made = if is_script { Ok(()) } else { std::fs::create_dir_all(&path) };
    let usable = made.and_then(|()| Ok(access(&path.join(""), AccessFlags::X_OK)?));
    // A job that stages its results out has said what is to outlast it.
    let stages_out = payload.setup.staging.iter().any(|transfer| transfer.target.is_some());
    match usable {
        Err(_) if is_script && stages_out => Ok(private.into()),
        Ok(()) if is_script && !stages_out && in_guest && is_on_guests_disk(&path) => {
            Err(io::Error::other("only its VM has it, so results would be lost"))
        }
        usable => usable.map(|()| path.clone()),
    }
    .doing(format_args!("use {} as the working directory", path.display()))
}

fn is_on_guests_disk(path: &Path) -> bool {
    !statfs(path).is_ok_and(|found| found.filesystem_type() == FUSE_SUPER_MAGIC)
}
