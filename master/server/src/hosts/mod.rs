//! Host agents' connections: a task for each, between its link and the state driver.

mod calls;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use topcluster_engine::HostId;
use topcluster_protocol::host::{HostToMaster, MasterToHost, PING_INTERVAL};
use topcluster_protocol::node::NodeReport;
use topcluster_protocol::tls::Credential;
use topcluster_protocol::{FrameError, VERSION, link};
use tracing::warn;

use crate::master::Master;
use crate::state::HostLink;

const SILENCE: Duration = PING_INTERVAL.saturating_mul(3);
/// Each holds up to a chunk in memory. A call that finds no room is dropped, and is repeated.
const CALLS_PER_HOST: usize = 256;

#[derive(Debug, thiserror::Error)]
enum LinkEnd {
    #[error("it closed the connection")]
    Closed,
    #[error("it was silent for {} s", SILENCE.as_secs())]
    Silent,
    #[error("it did not begin with a hello")]
    Rude,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Frame(#[from] FrameError),
}

pub(crate) async fn accept(master: Master, listener: TcpListener, credential: Credential) {
    loop {
        let (stream, peer) = crate::api::next_connection(|| listener.accept()).await;
        let (master, credential) = (master.clone(), credential.clone());
        tokio::spawn(async move {
            match timeout(SILENCE, credential.accept(stream)).await {
                Ok(Ok(stream)) => serve(master, stream).await,
                Ok(Err(error)) => warn!(%peer, "not one of our agents: {error}"),
                Err(_) => warn!(%peer, "the TLS handshake timed out"),
            }
        });
    }
}

pub(crate) async fn serve(master: Master, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let (mut sink, mut messages) = link::<_, HostToMaster, MasterToHost>(stream).split();
    let (sender, mut outbox) = mpsc::unbounded_channel();
    let link = HostLink(sender);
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
            let about = Box::new(crate::doctor::about(&master.config));
            return drop(sink.send(MasterToHost::About(about)).await);
        }
        other => return warn!("an agent is gone: {}", other.err().unwrap_or(LinkEnd::Rude)),
    };
    let name = report.name.clone();
    if report.protocol != VERSION {
        let reason = format!("it speaks protocol {}, and the master {VERSION}", report.protocol);
        warn!(host = name, "refused: {reason}");
        let _ = sink.send(MasterToHost::Refused { reason }).await;
        return;
    }
    if let Some(lease) = master.config.lease() {
        link.send(MasterToHost::Lease(lease));
    }
    let opened = (name.clone(), link.clone());
    let Ok(host) = master.state.ask(move |state| state.link_opened(&opened.0, opened.1)).await
    else {
        return;
    };
    let write = async {
        while let Some(message) = outbox.recv().await {
            let refusal = match &message {
                MasterToHost::Refused { reason } => Some(LinkEnd::Refused(reason.clone())),
                _ => None,
            };
            sink.send(message).await?;
            refusal.map_or(Ok(()), Err)?;
        }
        Ok(())
    };
    let first = HostToMaster::Hello(report);
    let end = tokio::select! {
        end = write => end,
        end = read(&master, host, &link, first, messages) => end,
    };
    warn!(host = name, "disconnected: {}", end.err().unwrap_or(LinkEnd::Closed));
    master.state.tell(move |state| state.link_closed(host, &link)).await;
}

async fn read(
    master: &Master,
    host: HostId,
    link: &HostLink,
    mut message: HostToMaster,
    mut messages: impl Stream<Item = Result<HostToMaster, FrameError>> + Unpin,
) -> Result<(), LinkEnd> {
    let calls = Arc::new(Semaphore::new(CALLS_PER_HOST));
    loop {
        let link = link.clone();
        match message {
            HostToMaster::Ping => link.send(MasterToHost::Pong),
            HostToMaster::Report { node, report: NodeReport::Call { call, request } } => {
                if let Ok(permit) = calls.clone().try_acquire_owned() {
                    let master = master.clone();
                    tokio::spawn(async move {
                        calls::answer(&master, host, &link, node, call, request).await;
                        drop(permit);
                    });
                }
            }
            message => master.state.tell(move |state| state.host_said(host, &link, message)).await,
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
