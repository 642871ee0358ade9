//! Jobs' files on the master's disk: those sent along with a job, and those kept for `fetch`.

mod kept;
mod sent;
mod totals;

use std::io;

use bytes::Bytes;
use tokio::task::spawn_blocking;
use topcluster_engine::Place;
use topcluster_model::AttemptId;
use topcluster_protocol::staging::FileCall;

pub(crate) use self::kept::Kept;
pub(crate) use self::sent::{Sent, keep_pruning, require_uploads};
pub(crate) use self::totals::Totals;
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
            let sent = Sent::of(master, &owner);
            Ok(spawn_blocking(move || sent.read(&sha256, offset)).await??.into())
        }
        FileCall::Keep { job, index, kind, offset, data }
            if job == running && place.node.rank == 0 =>
        {
            let kept = Kept::of(master, AttemptId { job, ..attempt });
            spawn_blocking(move || kept.write(&owner, index, kind, offset, &data)).await??;
            Ok(Bytes::new())
        }
        FileCall::Keep { .. } => Err(forbidden()),
    }
}
