//! Jobs' files on the master's disk: those sent along with a job, and those kept for `fetch`.

mod kept;
mod sent;

use std::io;

use bytes::Bytes;
use tokio::task::spawn_blocking;
use topcluster_engine::Place;
use topcluster_model::AttemptId;
use topcluster_protocol::staging::FileCall;

pub(crate) use self::kept::Kept;
pub(crate) use self::sent::{Sent, keep_pruning, require_uploads};
use crate::master::Master;

/// The place must be one of a current attempt.
pub(crate) async fn answer(master: &Master, place: Place, call: FileCall) -> io::Result<Bytes> {
    let attempt = place.node.attempt;
    let found = master.state.ask(move |state| {
        let job = state.engine.job_at(attempt)?;
        Some((job.demand.owner.clone(), state.running_member(job.id)))
    });
    let forbidden = || io::Error::other("the file is not this node's to move");
    let (owner, running) = found.await.map_err(io::Error::other)?.ok_or_else(forbidden)?;
    match call {
        FileCall::MayStageOut => Ok(Bytes::new()),
        FileCall::ReadSent { sha256, offset } => {
            let sent = Sent::of(&master.config, &owner);
            Ok(spawn_blocking(move || sent.read(&sha256, offset)).await??.into())
        }
        FileCall::Keep { job, index, kind, offset, data }
            if job == running && place.node.rank == 0 =>
        {
            let kept = Kept::of(master, AttemptId { job, ..attempt });
            spawn_blocking(move || kept.write(index, kind, offset, &data)).await??;
            Ok(Bytes::new())
        }
        FileCall::Keep { .. } => Err(forbidden()),
    }
}

/// Of the files that are directly in it.
fn bytes_in(directory: &std::path::Path) -> u64 {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|found| found.len()).sum()
}
