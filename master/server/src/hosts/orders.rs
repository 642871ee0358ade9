//! Completing the core's orders with what is stored of their job, in the task of the host's link.

use std::sync::Arc;

use topcluster_addl::Stack;
use topcluster_control::{ApplicationError, Command, NodePlan, OrderError, Submission};
use topcluster_engine::Place;
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::node::{Launch, NodeOrder};
use topcluster_protocol::own_image::{ImageOrder, ImageTask};
use topcluster_protocol::{PackError, pack};

use crate::archive::Archive;
use crate::links::Outgoing;
use crate::master::Master;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(super) enum OrderFailure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Templates(#[from] ApplicationError),
    #[error(transparent)]
    Order(#[from] OrderError),
    #[error(transparent)]
    Pack(#[from] PackError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

/// An order that cannot be made fails its job.
pub(super) async fn complete(master: &Master, outgoing: Outgoing) -> Option<MasterToHost> {
    let (plan, install, call) = match outgoing {
        Outgoing::Message(message) => return Some(*message),
        Outgoing::Image(plan, task) => return Some(image_order(master, plan, task).await),
        Outgoing::Install(plan, order) => (plan, Some(order), None),
        Outgoing::Launch(plan) => (plan, None, None),
        Outgoing::Next(plan, call) => (plan, None, Some(call)),
    };
    let (Place { node, vm, .. }, owner, archive) =
        (plan.place, plan.demand.owner.to_string(), master.archive.clone());
    let reply =
        |call, launch: Option<Launch>| Ok(NodeOrder::Reply { call, result: Ok(pack(&launch)?) });
    let made = tokio::task::spawn_blocking(move || {
        let (mut submission, stack) = stored(&archive, &plan)?;
        if let Some(order) = install {
            return Ok(NodeOrder::Install(Box::new(plan.install(&order, stack.as_deref())?)));
        }
        archive.put_passwords_back(plan.job, &mut submission.payload.setup.staging)?;
        let launch = plan.launch(submission, stack.as_deref())?;
        match call {
            Some(call) => reply(call, Some(launch)),
            None => Ok(NodeOrder::Launch(Box::new(launch))),
        }
    });
    let order = match made.await.map_err(OrderFailure::from).flatten() {
        Ok(order) => order,
        Err(failure) => {
            // The core hears first, so that the node's `Exited` does not count for a member that it never got.
            master
                .state
                .tell(Command::OrderFailed {
                    allocation: node.attempt,
                    reason: failure.to_string(),
                })
                .await;
            reply(call?, None).ok()?
        }
    };
    Some(MasterToHost::Order { node, vm, owner, order })
}

/// If the submission cannot be read, the job fails for that when it is launched.
async fn image_order(master: &Master, plan: Box<NodePlan>, task: ImageTask) -> MasterToHost {
    let (node, owner, archive) =
        (plan.place.node, plan.demand.owner.to_string(), master.archive.clone());
    let read = tokio::task::spawn_blocking(move || archive.whole_submission(plan.job, plan.array));
    let payload = read.await.ok().and_then(Result::ok).unwrap_or_default().payload;
    let inherited = payload.setup.script.into_iter().flat_map(|script| script.inherited);
    let variables = inherited.chain(payload.environment).collect();
    let is_restricted = master.config().vms.registries.is_some();
    MasterToHost::Image(Box::new(ImageOrder { node, owner, task, variables, is_restricted }))
}

/// The submission of a node's job, and its templates if it has any. Blocks.
pub(super) fn stored(
    archive: &Archive,
    plan: &NodePlan,
) -> Result<(Submission, Option<Arc<Stack>>), OrderFailure> {
    let submission = archive.whole_submission(plan.job, plan.array)?;
    let stack = submission
        .templates
        .as_ref()
        .map(|pinned| archive.stack(pinned))
        .transpose()?
        .transpose()?;
    Ok((submission, stack))
}
