//! Makes the paths that a job names lead to the host's files in a guest, or refuses the job.

use std::io;
use std::path::{Path, PathBuf};

use topcluster_model::escaping::unescape;
use topcluster_model::setup::{Mount, Slot};
use topcluster_protocol::guest::SharedPath;
use topcluster_protocol::node::{Call, Launch};
use topcluster_protocol::unpack;

use crate::share::Refusal;
use crate::uplink::Uplink;
use crate::{Cannot, Doing};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Always,
    /// What becomes of a job without it is the same as on bare metal.
    IfTheHostHasIt,
    /// Without it, the job meets a directory that it cannot write to.
    IfPossible,
}

/// The outer error is the site's, and the inner the job's.
pub(super) async fn obtain(uplink: &Uplink, launch: &Launch) -> Result<Result<(), Cannot>, Cannot> {
    let named = named_by(launch, std::env::home_dir().as_deref());
    let reply = uplink.call(Call::Share(named.iter().map(|(path, _)| path.clone()).collect()));
    let refusals = reply.await.and_then(|reply| unpack::<Vec<Option<Refusal>>>(&reply));
    let refusals = refusals.map_err(io::Error::other).doing("get the job's directories")?;
    Ok(named.iter().zip(refusals).try_for_each(|((wanted, need), refusal)| match (need, refusal) {
        (_, None) | (Need::IfPossible, _) => Ok(()),
        (Need::IfTheHostHasIt, Some(Refusal::Absent(_))) => Ok(()),
        (_, Some(refusal)) => Err(io::Error::other(refusal))
            .doing(format_args!("share {} with the job's VM", wanted.path.display())),
    }))
}

fn named_by(launch: &Launch, home: Option<&Path>) -> Vec<(SharedPath, Need)> {
    let (payload, setup) = (&launch.payload, &launch.payload.setup);
    let is_script = setup.script.is_some();
    let root = |place: usize| match &setup.file_systems.get(place)?.mount {
        Mount::At(path) => Some(Path::new(path)),
        Mount::Home => home,
        Mount::Private => None,
    };
    // Nothing for what lies in the job's own directory.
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
    let streams = [
        (Slot::Input, &payload.input),
        (Slot::Output, &payload.output),
        (Slot::Error, &payload.error),
    ];
    for (slot, value) in streams.into_iter().filter(|_| launch.rank == 0) {
        let is_relative = value.as_ref().is_some_and(|value| value.is_relative());
        if let Some(path) = locate(slot, value, working.as_deref()) {
            name(&path, true, if is_relative { as_working } else { Need::Always });
        }
    }
    let roots = (0..setup.file_systems.len()).filter_map(root);
    roots.filter(|path| path.parent().is_some()).for_each(|path| name(path, false, Need::Always));
    if let Some(home) = home {
        name(home, false, if is_script { Need::IfTheHostHasIt } else { Need::IfPossible });
    }
    named
}
