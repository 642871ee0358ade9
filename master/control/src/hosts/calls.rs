//! Nodes' calls. The master answers those that need a decision. For those that move bulk data it
//! only says whether they are allowed, and the driver does the rest.

use serde::Serialize;
use topcluster_engine::{BuildKey, Place};
use topcluster_model::{AttemptId, InstallMethod, Name, NodeId, Stream};
use topcluster_protocol::node::{Call, CallFailure, NodeOrder};
use topcluster_protocol::staging::FileCall;

use crate::{Control, Effect, LinkId};

/// Who has called.
#[derive(Clone, Debug)]
pub struct CallingNode {
    pub place: Place,
    pub owner: Name,
    /// The attempt of the job that the node serves now, under which its output and files are kept.
    pub attempt: AttemptId,
    /// The build that the node was told to make or to unpack.
    pub build: Option<BuildKey>,
}

#[derive(Debug, thiserror::Error)]
pub enum ForbiddenCall {
    #[error("the master does not allow this node to use that log")]
    Log,
    #[error("the file is not this node's to move")]
    File,
    #[error("the master does not allow this node to read or send that build")]
    Build,
    #[error("the master does not allow this node to fetch {}; an admin can list it in `applications.mirrors`", .0.join(" "))]
    Package(Vec<String>),
    #[error("the master does not take that call from this node")]
    Other,
}

impl Control {
    /// Whether a call is to be given to the master as a command, and not checked and served.
    pub fn decides(call: &Call) -> bool {
        matches!(call, Call::NextMember { .. } | Call::IsRetimed | Call::Observe(_))
    }

    pub fn calling_node(&self, link: LinkId, node: NodeId) -> Option<CallingNode> {
        let (alloc, place) = self.node_at(link, node)?;
        let build = alloc.nodes[node.rank as usize].installing().map(|order| order.build.clone());
        let attempt = self.job_in(alloc.id)?.output_attempt();
        Some(CallingNode { place, owner: alloc.demand.owner.clone(), attempt, build })
    }

    /// A package must also pass [`crate::NodePlan::may_fetch`].
    pub fn check_call(&self, caller: &CallingNode, call: &Call) -> Result<(), ForbiddenCall> {
        let (node, job) = (caller.place.node, caller.attempt.job);
        let alloc = self.engine.allocation(node.attempt).ok_or(ForbiddenCall::Other)?;
        let method_for = |digest: &str| {
            let order = alloc.nodes.get(node.rank as usize)?.installing()?;
            (*order.build.digest == *digest).then_some(order.method)
        };
        let (is_allowed, refusal) = match call {
            Call::WriteLog { stream: Stream::Deploy, source, .. }
            | Call::CloseLog { stream: Stream::Deploy, source, .. } => {
                let is_app = alloc.demand.needs.stack.iter().any(|app| *app.digest == **source);
                (is_app || source == "start" || source == "stop", ForbiddenCall::Log)
            }
            Call::WriteLog { stream, source, .. }
            | Call::CloseLog { stream, source, .. }
            | Call::ReadLog { stream, source, .. } => {
                let is_output = matches!(stream, Stream::Stdout | Stream::Stderr);
                (node.rank == 0 && is_output && *source == job.to_string(), ForbiddenCall::Log)
            }
            Call::File(FileCall::Keep { job: named, .. }) => {
                (node.rank == 0 && *named == job, ForbiddenCall::File)
            }
            Call::File(_) | Call::Terminal { .. } | Call::ReadPackage { .. } => return Ok(()),
            Call::ReadBuild { digest, .. } => {
                (method_for(digest) == Some(InstallMethod::Unpack), ForbiddenCall::Build)
            }
            Call::WriteBuild { digest, .. } => match method_for(digest) {
                // A node that could not use the kept build replaces it.
                Some(InstallMethod::Unpack) => {
                    (self.engine.is_pristine(caller.place), ForbiddenCall::Build)
                }
                method => (method == Some(InstallMethod::BuildAndKeep), ForbiddenCall::Build),
            },
            _ => (false, ForbiddenCall::Other),
        };
        if is_allowed { Ok(()) } else { Err(refusal) }
    }

    pub(super) fn answer_call(&mut self, link: LinkId, place: Place, call: u64, request: Call) {
        let allocation = place.node.attempt;
        match request {
            Call::NextMember { ended, exit } if place.node.rank == 0 => {
                match self.next_in(allocation, ended, exit) {
                    true => self.emit(Effect::LaunchNext { link, place, call }),
                    false => self.reply(place, call, &None::<()>),
                }
            }
            Call::IsRetimed => {
                // A resumable job's node keeps its total time, which no placeholder has.
                let is_retimed = self
                    .engine
                    .allocation(allocation)
                    .is_some_and(|it| it.placeholder.retimed && it.saves.is_none());
                self.reply(place, call, &is_retimed);
            }
            Call::Observe(observation) if place.node.rank == 0 => {
                let assignment = self.observe(allocation, observation);
                self.reply(place, call, &assignment);
            }
            _ => self.order(
                place,
                NodeOrder::Reply {
                    call,
                    result: Err(CallFailure(ForbiddenCall::Other.to_string())),
                },
            ),
        }
    }

    fn reply(&mut self, place: Place, call: u64, answer: &impl Serialize) {
        let result =
            topcluster_protocol::pack(answer).map_err(|error| CallFailure(error.to_string()));
        self.order(place, NodeOrder::Reply { call, result });
    }
}
