//! The process that reads a user's image, as that user.
//!
//! It starts as root, with the disk as its standard output, and changes its user before it reads
//! anything but its order. The owner can then neither trace it nor get the disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use topcluster_convert::{Access, ConvertError};
use topcluster_protocol::guest::Account;
use topcluster_protocol::node::Failure;
use topcluster_protocol::own_image::{ImageReport, ImageTask};

pub(crate) const WORKER_COMMAND: &str = "convert";

/// Comes as a line of JSON on standard input, on which each report goes back likewise.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) owner: Account,
    pub(super) task: ImageTask,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) is_restricted: bool,
}

pub(crate) fn work() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("topcluster-host: cannot convert an image: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let Order { owner, task, variables, is_restricted } = serde_json::from_str(&line)?;
    let mut agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let disk = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // A credential helper is the owner's program, and must inherit none of these.
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&nothing).and(nix::unistd::dup2_stdout(&nothing))?;
    owner.assume()?;
    nix::unistd::dup2_stderr(&nothing)?;
    let mut tell = |report: ImageReport| {
        agent.write_all(&[serde_json::to_vec(&report)?, vec![b'\n']].concat())
    };
    let access = Access { home: owner.home, variables, is_restricted };
    let mut progress = |line: &str| drop(tell(ImageReport::Progress(line.into())));
    let outcome =
        carry_out(task, &owner.name, &access, &disk, &mut progress).unwrap_or_else(|error| {
            ImageReport::Failed(Failure { reason: error.to_string(), site_fault: error.may_pass() })
        });
    tell(outcome)
}

fn carry_out(
    task: ImageTask,
    owner: &str,
    access: &Access,
    disk: &File,
    progress: &mut dyn FnMut(&str),
) -> Result<ImageReport, ConvertError> {
    match task {
        ImageTask::Resolve(source) => {
            Ok(ImageReport::Resolved(Box::new(topcluster_convert::resolve(&source, access)?)))
        }
        ImageTask::Fetch { image, most_mib, .. } => {
            let most_bytes = most_mib.saturating_mul(1 << 20);
            topcluster_convert::convert(&image, access, most_bytes, disk, progress)?;
            Ok(ImageReport::Ready { key: image.key(owner), size_mib: 0 })
        }
    }
}
