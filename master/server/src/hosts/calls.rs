//! Nodes' calls for bulk data. The core only says whether a call is allowed. The reading and writing
//! happen here, so that a large file never delays a decision.

use std::io;

use bytes::Bytes;
use tokio::task::{JoinError, spawn_blocking};
use topcluster_addl::Package;
use topcluster_control::{CallingNode, Command, Control, ForbiddenCall, LinkId};
use topcluster_model::{NodeId, Stream};
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::node::{Call, CallFailure, NodeOrder};
use topcluster_protocol::staging::FileCall;
use topcluster_protocol::{PackError, pack};

use super::orders::{OrderFailure, stored};
use crate::error::MasterError;
use crate::files::{FileError, Kept, PackageError, Sent, read_build, write_build};
use crate::logs::{LogName, Logs, WriteError};
use crate::master::Master;
use crate::room;

#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error(transparent)]
    Forbidden(#[from] ForbiddenCall),
    #[error(transparent)]
    Package(#[from] PackageError),
    #[error(transparent)]
    Log(#[from] WriteError),
    #[error("on the master: {0}")]
    File(#[from] FileError),
    #[error("on the master: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Templates(#[from] OrderFailure),
    #[error(transparent)]
    Master(#[from] MasterError),
    #[error(transparent)]
    Task(#[from] JoinError),
    #[error(transparent)]
    Pack(#[from] PackError),
}

/// A node that gets no answer keeps its data, and calls again.
pub(super) async fn answer(
    master: &Master,
    link: LinkId,
    node: NodeId,
    call: u64,
    request: Call,
) -> Option<MasterToHost> {
    let writes =
        matches!(request, Call::WriteLog { .. } | Call::CloseLog { .. } | Call::WriteBuild { .. });
    if writes && !master.config().is_embedded {
        room::check(&master.config().state_dir).ok()?;
    }
    let check = move |control: &Control| {
        let caller = control.calling_node(link, node)?;
        Some((control.check_call(&caller, &request).map(|()| request), caller))
    };
    let (request, caller) = master.state.peek(check).await.ok()??;
    let (vm, owner) = (caller.place.vm, caller.owner.to_string());
    let result = async { serve(master, caller, request?).await }.await;
    let order =
        NodeOrder::Reply { call, result: result.map_err(|error| CallFailure(error.to_string())) };
    Some(MasterToHost::Order { node, vm, owner, order })
}

async fn serve(master: &Master, caller: CallingNode, request: Call) -> Result<Bytes, CallError> {
    let CallingNode { place, owner, attempt, build } = caller;
    let (config, node) = (master.config(), place.node);
    let max_bytes = config.jobs.max_log_mib.saturating_mul(1 << 20);
    let logs = Logs { max_bytes, ..master.logs.clone() };
    // Output belongs to the job that the node serves now, and a deployment's log to the allocation.
    let log = |stream, source| LogName {
        node: if stream == Stream::Deploy { node } else { attempt.node(node.rank) },
        stream,
        source,
    };
    let data = match request {
        Call::WriteLog { stream, source, offset, data } => {
            let name = log(stream, source);
            spawn_blocking(move || logs.write(&owner, &name, offset, &data)).await??;
            master.watchers.notify(attempt.job);
            Vec::new()
        }
        Call::CloseLog { stream, source, note } => {
            let name = log(stream, source);
            spawn_blocking(move || logs.close(&name, &note)).await??;
            master.watchers.notify(attempt.job);
            Vec::new()
        }
        Call::ReadLog { stream, offset, .. } => {
            spawn_blocking(move || logs.read(attempt, stream, offset)).await??
        }
        Call::File(FileCall::ReadSent { sha256, offset }) => {
            let sent = Sent::of(&config, &master.totals, &owner);
            spawn_blocking(move || sent.read(&sha256, offset)).await??
        }
        Call::File(FileCall::Keep { index, kind, offset, data, .. }) => {
            let kept = Kept::of(&config, &master.totals, logs, attempt);
            spawn_blocking(move || kept.write(&owner, index, kind, offset, &data)).await??;
            Vec::new()
        }
        Call::Terminal { session, call } => {
            return Ok(pack(&master.terminals.answer((node.attempt.job, session), call).await)?);
        }
        Call::ReadPackage { package, offset } => {
            let package = allowed_package(master, place, package).await?;
            master.packages.read(node.attempt.job, package, offset).await?
        }
        Call::ReadBuild { offset, .. } => {
            let key = build.ok_or(ForbiddenCall::Build)?;
            let (piece, key) =
                spawn_blocking(move || (read_build(&config, &key, offset), key)).await?;
            if piece.is_err() {
                master.state.tell(Command::BuildLost(key)).await;
            }
            piece?
        }
        Call::WriteBuild { offset, data, last, .. } => {
            let key = build.ok_or(ForbiddenCall::Build)?;
            spawn_blocking(move || write_build(&config, &key, node, offset, &data, last)).await??;
            Vec::new()
        }
        // The check was all that `MayStageOut` asked for, and it has refused every other call.
        _ => Vec::new(),
    };
    Ok(data.into())
}

async fn allowed_package(
    master: &Master,
    place: topcluster_engine::Place,
    package: Package,
) -> Result<Package, CallError> {
    let plan = master
        .state
        .peek(move |control| control.node_plan(place))
        .await?
        .ok_or(ForbiddenCall::Other)?;
    let archive = master.archive.clone();
    let check = spawn_blocking(move || {
        match plan.may_fetch(&package, stored(&archive, &plan)?.1.as_deref()) {
            true => Ok(package),
            false => Err(ForbiddenCall::Package(package.urls).into()),
        }
    });
    check.await?
}
