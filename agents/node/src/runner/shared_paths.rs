//! Makes the paths that a job names lead to the host's files in a guest, or refuses the job.

use std::path::{Path, PathBuf};

use topcluster_model::escaping::unescape;
use topcluster_model::setup::{Mount, Slot};
use topcluster_protocol::node::{Call, Launch, ShareRefusal, ShareReply, SharedPath};

use super::error::JobError;
use crate::error::Doing;
use crate::uplink::Uplink;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Always,
    /// If the host lacks the path, the job goes on as it would on bare metal.
    IfTheHostHasIt,
    /// If the path is refused, the job finds a read-only directory there.
    IfPossible,
}

pub(super) async fn obtain(uplink: &Uplink, launch: &Launch) -> Result<(), JobError> {
    let named = named_by(launch, std::env::home_dir().as_deref());
    let call = Call::Share(named.iter().map(|(path, _)| path.clone()).collect());
    let refusals: ShareReply = uplink.ask(call).await.doing("get the job's directories")?;
    named.into_iter().zip(refusals).try_for_each(|((wanted, need), refusal)| {
        match (need, refusal) {
            (_, None) | (Need::IfPossible, _) => Ok(()),
            (Need::IfTheHostHasIt, Some(ShareRefusal::Absent(_))) => Ok(()),
            (_, Some(refusal)) => Err(JobError::NotShared(wanted.path.into(), refusal)),
        }
    })
}

fn named_by(launch: &Launch, home: Option<&Path>) -> Vec<(SharedPath, Need)> {
    let (payload, setup) = (&launch.payload, &launch.payload.setup);
    let is_script = setup.script.is_some();
    let root = |place: usize| match &setup.file_systems.get(place)?.mount {
        Mount::At(path) => Some(Path::new(path)),
        Mount::Home => home,
        Mount::Private => None,
    };
    // Returns `None` for a path in the job's own directory.
    let locate = |slot, value: &Option<PathBuf>, base: Option<&Path>| {
        let found = match setup.rooted.iter().find(|(rooted, _)| *rooted == slot) {
            Some((_, place)) => {
                let value = value.as_deref().unwrap_or(Path::new(""));
                root(*place)?.join(value.strip_prefix("/").unwrap_or(value))
            }
            None => base.unwrap_or(Path::new("")).join(value.as_ref()?),
        };
        found.is_absolute().then_some(found)
    };
    let mut named = Vec::new();
    let mut name = |path: &Path, is_file, need| {
        named.push((SharedPath { path: unescape(&path.to_string_lossy()), is_file }, need));
    };
    let working = locate(Slot::WorkingDirectory, &payload.working_directory, None);
    let as_working = if is_script { Need::IfTheHostHasIt } else { Need::Always };
    working.iter().for_each(|path| name(path, false, as_working));
    let streams = [Slot::Input, Slot::Output, Slot::Error].into_iter();
    let streams = streams.zip([&payload.input, &payload.output, &payload.error]);
    for (slot, value) in streams.filter(|_| launch.rank == 0) {
        let is_relative = value.as_ref().is_some_and(|value| value.is_relative());
        if let Some(path) = locate(slot, value, working.as_deref()) {
            name(&path, true, if is_relative { as_working } else { Need::Always });
        }
    }
    let saved = setup.save_image.iter().filter(|_| launch.rank == 0);
    saved.for_each(|path| name(Path::new(path), true, Need::Always));
    let roots = (0..setup.file_systems.len()).filter_map(root);
    roots.filter(|path| path.parent().is_some()).for_each(|path| name(path, false, Need::Always));
    if let Some(home) = home {
        name(home, false, if is_script { Need::IfTheHostHasIt } else { Need::IfPossible });
    }
    named
}
