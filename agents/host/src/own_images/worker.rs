//! The worker that reads a user's image, and writes the disk to its standard output.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};
use topcluster_convert::{Access, ConvertError};
use topcluster_protocol::guest::Account;
use topcluster_protocol::node::Failure;
use topcluster_protocol::own_image::{ImageReport, ImageTask};

use crate::worker::{self, Agent};

pub(crate) const WORKER_COMMAND: &str = "convert";

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) owner: Account,
    pub(super) task: ImageTask,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) is_restricted: bool,
}

pub(crate) fn work(mut agent: Agent) -> io::Result<()> {
    let Order { owner, task, variables, is_restricted } = agent.hear()?;
    let disk = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    worker::turn_into(&owner)?;
    let access = Access { home: owner.home, variables, is_restricted };
    let mut progress = |line: &str| drop(agent.tell(&ImageReport::Progress(line.into())));
    let outcome =
        carry_out(task, &owner.name, &access, &disk, &mut progress).unwrap_or_else(|error| {
            ImageReport::Failed(Failure { reason: error.to_string(), site_fault: error.may_pass() })
        });
    agent.tell(&outcome)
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
