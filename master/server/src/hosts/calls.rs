//! Nodes' calls for bulk data. The state driver only says whether a call is allowed; the reading
//! and writing happen here, so that a large file never holds up a decision.

use std::io;

use bytes::Bytes;
use tokio::task::spawn_blocking;
use topcluster_engine::{BuildKey, HostId, InstallMethod, Place};
use topcluster_model::{NodeId, Stream};
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::node::{Call, NodeOrder};

use crate::applications::{PackageError, read_build, write_build};
use crate::logs::{LogName, WriteError};
use crate::master::{Master, Role};
use crate::room;
use crate::state::{HostLink, State};

#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("the master does not allow this node to {0}")]
    Forbidden(String),
    #[error(transparent)]
    Package(#[from] PackageError),
    #[error(transparent)]
    Log(#[from] WriteError),
    #[error("on the master: {0}")]
    Io(#[from] io::Error),
}

/// What the state says of a caller.
struct Caller {
    place: Place,
    owner: String,
    /// The build that it was told to send or to unpack.
    build: Option<BuildKey>,
    verdict: Result<(), CallError>,
}

pub(super) async fn answer(
    master: &Master,
    host: HostId,
    link: &HostLink,
    node: NodeId,
    call: u64,
    request: Call,
) {
    // Unanswered, the node keeps its data and calls again.
    let writes =
        matches!(request, Call::WriteLog { .. } | Call::CloseLog { .. } | Call::WriteBuild { .. });
    if writes && master.role == Role::Site && room::check(&master.config.state_dir).is_err() {
        return;
    }
    let asked = request.clone();
    let Ok(Some(caller)) = master.state.ask(move |state| state.vet_call(host, node, &asked)).await
    else {
        return;
    };
    let result = match caller.verdict {
        Ok(()) => serve(master, caller.place, caller.owner.clone(), caller.build, request).await,
        Err(error) => Err(error),
    };
    let order = NodeOrder::Reply { call, result: result.map_err(|error| error.to_string()) };
    link.send(MasterToHost::Order { node, vm: caller.place.vm, owner: caller.owner, order });
}

impl State {
    fn vet_call(&mut self, host: HostId, node: NodeId, request: &Call) -> Option<Caller> {
        let (job, place) = self.job_with_node(host, node)?;
        let owner = job.demand.owner.to_string();
        let install = job.installing(node.rank).cloned();
        let build_by = |method, digest: &str| {
            let order = install.as_ref().filter(|order| order.method == method);
            order.filter(|order| &*order.build.digest == digest).map(|order| order.build.clone())
        };
        let (allowed, what, build) = match request {
            Call::WriteLog { stream: Stream::Deploy, source, .. }
            | Call::CloseLog { stream: Stream::Deploy, source, .. } => {
                let is_known = ["start", "stop"].contains(&source.as_str())
                    || job.demand.needs.stack.iter().any(|app| *app.digest == **source);
                (is_known, "write that log".into(), None)
            }
            Call::WriteLog { stream, source, .. }
            | Call::CloseLog { stream, source, .. }
            | Call::ReadLog { stream, source, .. } => {
                let is_output = matches!(stream, Stream::Stdout | Stream::Stderr);
                let is_current = *source == self.running_member(job.id).to_string();
                (node.rank == 0 && is_output && is_current, "use that log".into(), None)
            }
            Call::File(_) | Call::Terminal { .. } => (true, String::new(), None),
            Call::Errand(_) | Call::Share(_) => (false, "send it an agent's errand".into(), None),
            Call::NextMember { .. } => (node.rank == 0, "run another job".into(), None),
            Call::IsRetimed => (true, String::new(), None),
            Call::Observe(_) => (node.rank == 0, "report for a service".into(), None),
            Call::ReadPackage { package, .. } => {
                let urls = package.urls.join(" ");
                let what = format!("fetch {urls}; an admin can list it in `applications.mirrors`");
                (self.may_fetch(place, package), what, None)
            }
            Call::ReadBuild { digest, .. } => {
                let build = build_by(InstallMethod::Unpack, digest);
                (build.is_some(), "read that build".into(), build)
            }
            Call::WriteBuild { digest, .. } => {
                // One that could not use the kept build replaces it.
                let replaced = build_by(InstallMethod::Unpack, digest)
                    .filter(|_| self.engine.is_pristine(place));
                let build = build_by(InstallMethod::BuildAndKeep, digest).or(replaced);
                (build.is_some(), "send that build".into(), build)
            }
        };
        let verdict = if allowed { Ok(()) } else { Err(CallError::Forbidden(what)) };
        Some(Caller { place, owner, build, verdict })
    }
}

async fn serve(
    master: &Master,
    place: Place,
    owner: String,
    build: Option<BuildKey>,
    request: Call,
) -> Result<Bytes, CallError> {
    let (config, node, job) = (master.config.clone(), place.node, place.node.attempt.job);
    let logs = master.logs.clone();
    match (request, build) {
        (Call::WriteLog { stream, source, offset, data }, _) => {
            let name = log_name(node, stream, source);
            let member = name.node.attempt.job;
            blocking(move || Ok(logs.write(&owner, &name, offset, &data))).await??;
            master.watchers.notify(member);
        }
        (Call::CloseLog { stream, source, note }, _) => {
            let name = log_name(node, stream, source);
            let member = name.node.attempt.job;
            blocking(move || logs.close(&name, &note)).await?;
            master.watchers.notify(member);
        }
        (Call::ReadLog { stream, source, offset }, _) => {
            let attempt = log_name(node, stream, source).node.attempt;
            return Ok(blocking(move || logs.read(attempt, stream, offset)).await?.into());
        }
        (Call::NextMember { ended, exit }, _) => {
            let next = master.state.ask(move |state| state.next_member(place, ended, exit)).await;
            let next = next.map_err(io::Error::other)?.map_err(io::Error::other)?;
            return Ok(topcluster_protocol::pack(&next).map_err(io::Error::other)?);
        }
        (Call::IsRetimed, _) => {
            let ask = move |state: &mut State| {
                state.engine.job(job).is_some_and(|job| job.attempt.is_retimed())
            };
            let reply = master.state.ask(ask).await.map_err(io::Error::other)?;
            return Ok(topcluster_protocol::pack(&reply).map_err(io::Error::other)?);
        }
        (Call::File(call), _) => return Ok(crate::files::answer(master, place, call).await?),
        (Call::Terminal { session, call }, _) => {
            let reply = master.terminals.answer((job, session), call).await;
            return Ok(topcluster_protocol::pack(&reply).map_err(io::Error::other)?);
        }
        (Call::Observe(said), _) => {
            let reply = master.state.ask(move |state| state.service_node_said(place, said)).await;
            let reply = reply.map_err(io::Error::other)?.map_err(io::Error::other)?;
            return Ok(topcluster_protocol::pack(&reply).map_err(io::Error::other)?);
        }
        (Call::ReadPackage { package, offset }, _) => {
            return Ok(master.packages.read(job, package, offset).await?.into());
        }
        (Call::ReadBuild { offset, .. }, Some(key)) => {
            let lost = key.clone();
            let piece = blocking(move || read_build(&config, &key, offset)).await;
            if piece.is_err() {
                master.state.tell(move |state| state.engine.forget_build(&lost)).await;
            }
            return Ok(piece?.into());
        }
        (Call::WriteBuild { offset, data, last, .. }, Some(key)) => {
            blocking(move || write_build(&config, &key, node, offset, &data, last)).await?;
        }
        (Call::ReadBuild { .. } | Call::WriteBuild { .. }, None)
        | (Call::Errand(_) | Call::Share(_), _) => {}
    }
    Ok(Bytes::new())
}

/// Output is filed under the member that the node runs.
fn log_name(mut node: NodeId, stream: Stream, source: String) -> LogName {
    if stream != Stream::Deploy {
        node.attempt.job = source.parse().unwrap_or(node.attempt.job);
    }
    LogName { node, stream, source }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}
