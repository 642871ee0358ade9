//! One host agent's connection, from its hello to its end.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use topcluster_control::{Command, Control, LinkId};
use topcluster_model::VmLoss;
use topcluster_protocol::adoption::Answer;
use topcluster_protocol::host::{HostToMaster, MasterToHost, PING_INTERVAL};
use topcluster_protocol::node::NodeReport;
use topcluster_protocol::tls::Credential;
use topcluster_protocol::{FrameError, VERSION, link};
use tracing::{info, warn};

use super::{adoption, calls, orders, reports};
use crate::error::MasterError;
use crate::links::Outgoing;
use crate::master::Master;

const SILENCE: Duration = PING_INTERVAL.saturating_mul(3);
/// Each call keeps up to a chunk in memory. A call that finds no room is dropped, and is repeated.
const CALLS_PER_HOST: usize = 256;
/// Each asks the scheduler, and all of a step's tasks may come at once.
const ADOPTIONS_PER_HOST: usize = 4;

#[derive(Debug, thiserror::Error)]
enum LinkEnd {
    #[error("it closed the connection")]
    Closed,
    #[error("it was silent for {} s", SILENCE.as_secs())]
    Silent,
    #[error("it did not begin with a hello")]
    NoHello,
    #[error("another agent has taken its place")]
    Replaced,
    #[error("it fell too far behind with its orders")]
    Behind,
    #[error("the credential has changed")]
    Outdated,
    #[error(transparent)]
    Master(#[from] MasterError),
    #[error(transparent)]
    Frame(#[from] FrameError),
}

/// `key` is the one of the credential under which the host has called.
pub(crate) async fn serve(
    master: Master,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    key: Option<(Credential, String)>,
) {
    let (mut sink, mut messages) = link::<_, HostToMaster, MasterToHost>(stream).split();
    let report = match next(&mut messages).await {
        Ok(HostToMaster::Hello(report)) => report,
        Err(LinkEnd::Frame(FrameError::Unreadable(error))) => {
            let reason =
                format!("its hello is not of protocol {VERSION}, which the master speaks: {error}");
            warn!("an agent is refused: {reason}");
            let _ = sink.send(MasterToHost::Refused { reason }).await;
            return;
        }
        Ok(HostToMaster::Enquire) => {
            let about = Box::new(crate::doctor::about(&master.config()));
            return drop(sink.send(MasterToHost::About(about)).await);
        }
        other => return warn!("an agent is gone: {}", other.err().unwrap_or(LinkEnd::NoHello)),
    };
    let name = report.name.clone();
    if report.protocol != VERSION {
        let reason = format!("it speaks protocol {}, and the master {VERSION}", report.protocol);
        warn!(host = name, "refused: {reason}");
        let _ = sink.send(MasterToHost::Refused { reason }).await;
        return;
    }
    let ((link, orders), (replier, replies)) = (master.links.open(), mpsc::channel(1));
    if let Some(lease) = master.config().lease() {
        master.links.send(link, Outgoing::Message(Box::new(MasterToHost::Lease(lease))));
    }
    info!(host = name, "connected");
    let outdated = key.as_ref().map(|(credential, key)| {
        master.keys_in_use.note(&name, key);
        credential.outdates(key)
    });
    let Err(end) = tokio::select! {
        Some(()) = OptionFuture::from(outdated) => Err(LinkEnd::Outdated),
        end = write(&master, orders, replies, sink) => end,
        end = read(&master, link, &replier, HostToMaster::Hello(report), messages) => end,
    };
    warn!(host = name, "disconnected: {end}");
    master.links.close(link);
    master.state.tell(Command::LinkClosed(link)).await;
}

/// The replies to calls may be large, so they go only when no order waits.
async fn write(
    master: &Master,
    mut orders: mpsc::Receiver<Outgoing>,
    mut replies: mpsc::Receiver<MasterToHost>,
    mut sink: impl Sink<MasterToHost, Error = FrameError> + Unpin,
) -> Result<Infallible, LinkEnd> {
    loop {
        let message = tokio::select! {
            biased;
            order = orders.recv() => orders::complete(master, order.ok_or(LinkEnd::Behind)?).await,
            reply = replies.recv() => reply,
        };
        let Some(message) = message else { continue };
        let is_replaced = matches!(message, MasterToHost::Refused { .. });
        sink.send(message).await?;
        if is_replaced {
            return Err(LinkEnd::Replaced);
        }
    }
}

async fn read(
    master: &Master,
    link: LinkId,
    replier: &mpsc::Sender<MasterToHost>,
    mut message: HostToMaster,
    mut messages: impl Stream<Item = Result<HostToMaster, FrameError>> + Unpin,
) -> Result<Infallible, LinkEnd> {
    let permits = Arc::new(Semaphore::new(CALLS_PER_HOST));
    let adoptions = Arc::new(Semaphore::new(ADOPTIONS_PER_HOST));
    loop {
        match message {
            HostToMaster::Ping => {
                master.links.send(link, Outgoing::Message(Box::new(MasterToHost::Pong)))
            }
            HostToMaster::Report { node, report: NodeReport::Call { call, request } }
                if !Control::decides(&request) =>
            {
                if let Ok(permit) = permits.clone().try_acquire_owned() {
                    let (master, replier) = (master.clone(), replier.clone());
                    tokio::spawn(async move {
                        let sent = replier
                            .send(calls::answer(&master, link, node, call, request).await?)
                            .await;
                        sent.ok().map(|()| permit).map(drop)
                    });
                }
            }
            HostToMaster::Adopt { ticket, user, request } => {
                let (master, replier, permit) =
                    (master.clone(), replier.clone(), adoptions.clone().try_acquire_owned());
                tokio::spawn(async move {
                    let answer = match permit {
                        Ok(_) => adoption::answer(&master, link, user, *request).await,
                        Err(_) => Answer::Later("TopCluster's master is busy".into()),
                    };
                    replier.send(MasterToHost::Adopted { ticket, answer }).await.ok()
                });
            }
            HostToMaster::Report { report: NodeReport::Call { .. }, .. }
                if master.links.is_crowded(link) => {}
            HostToMaster::Report { node, report } => {
                if let Some(report) = reports::prepare(master, link, node, report).await? {
                    master
                        .state
                        .tell(Command::FromHost(link, HostToMaster::Report { node, report }))
                        .await;
                }
            }
            message => {
                if let HostToMaster::VmGone { vm, cause } = &message
                    && !matches!(cause, VmLoss::Ordered | VmLoss::KeeperLeft | VmLoss::OutOfMemory)
                {
                    warn!(vm = vm.name(&master.config().name.0), "lost: {cause}");
                }
                master.state.tell(Command::FromHost(link, message)).await;
            }
        }
        message = next(&mut messages).await?;
    }
}

async fn next(
    messages: &mut (impl Stream<Item = Result<HostToMaster, FrameError>> + Unpin),
) -> Result<HostToMaster, LinkEnd> {
    let message = timeout(SILENCE, messages.next()).await.map_err(|_| LinkEnd::Silent)?;
    Ok(message.ok_or(LinkEnd::Closed)??)
}
