//! The link to the master.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use topcluster_protocol::host::{HostToMaster, MasterToHost, PING_INTERVAL};
use topcluster_protocol::tls::{Credential, key_of};
use topcluster_protocol::{FrameError, link, ticks};

use crate::enquiry::find_active;
use crate::error::RelayError;
use crate::events::{Event, EventSender};
use crate::lease::LastContact;
use crate::prefix::Prefix;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const RETRY_WHEN_REFUSED: Duration = Duration::from_secs(30);
const SILENCE: Duration = PING_INTERVAL.saturating_mul(3);

pub enum Uplink {
    /// To whichever of `masters`, each `host:port`, is active. The link is remade whenever it breaks.
    Tls { masters: watch::Receiver<Vec<String>>, credential: Credential },
    /// To a master in this process. The agent stops when the other end is dropped.
    InProcess(DuplexStream),
}

#[derive(Debug, thiserror::Error)]
enum LinkEnd {
    #[error("it closed the link")]
    Closed,
    #[error("it did not answer for {SILENCE:?}")]
    Silent,
    #[error("it refuses this host: {0}")]
    Refused(String),
    #[error("the credential has changed")]
    Outdated,
    #[error(transparent)]
    Broken(#[from] FrameError),
}

impl Uplink {
    pub(crate) async fn keep(self, session: Session) -> Result<(), RelayError> {
        match self {
            Self::Tls { masters, credential } => session.redial(masters, &credential).await,
            // Both ends stop together when the process is suspended, so there is no timeout.
            Self::InProcess(stream) => {
                match session.run(stream, Ipv4Addr::LOCALHOST.into(), Duration::MAX).await {
                    LinkEnd::Refused(reason) => Err(RelayError::Refused(reason)),
                    _ => Ok(()),
                }
            }
        }
    }
}

pub(crate) struct Session {
    pub(crate) events: EventSender,
    pub(crate) prefix: Option<Arc<Prefix>>,
    pub(crate) contact: watch::Sender<Option<LastContact>>,
}

impl Session {
    async fn redial(
        &self,
        mut masters: watch::Receiver<Vec<String>>,
        credential: &Credential,
    ) -> ! {
        let mut retry = FIRST_RETRY;
        let mut logged = String::new();
        loop {
            let listed = masters.borrow_and_update().clone();
            let master = tokio::select! {
                master = find_active(&listed, credential) => master,
                Ok(()) = masters.changed() => continue,
            };
            let began = Instant::now();
            let (Ok(end) | Err(end)) = self.dial(master, credential).await;
            if began.elapsed() > LONGEST_RETRY {
                retry = FIRST_RETRY;
                logged.clear();
            }
            let cause = end.to_string();
            if cause != logged {
                tracing::warn!("no link to the master at {master}, trying again: {cause}");
                logged = cause;
            }
            let is_refused = matches!(end, LinkEnd::Refused(_));
            sleep(if is_refused { RETRY_WHEN_REFUSED } else { retry }).await;
            retry = LONGEST_RETRY.min(retry * 2);
        }
    }

    async fn dial(&self, master: &str, credential: &Credential) -> Result<LinkEnd, LinkEnd> {
        let stream = timeout(SILENCE, credential.connect(master)).await;
        let stream = stream.map_err(|_| LinkEnd::Silent)?.map_err(FrameError::Io)?;
        let address = stream.get_ref().0.local_addr().map_err(FrameError::Io)?.ip();
        let peer = stream.get_ref().0.peer_addr().map_err(FrameError::Io)?;
        self.events.send_now(Event::MasterAt(peer.ip()));
        tracing::info!("connected to the master at {master}");
        let key = key_of(stream.get_ref().1);
        tokio::select! {
            end = self.run(stream, address, SILENCE) => Ok(end),
            () = credential.outdates(&key) => Ok(LinkEnd::Outdated),
        }
    }

    async fn run(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        address: IpAddr,
        silence: Duration,
    ) -> LinkEnd {
        let (mut sink, mut orders) = link::<_, MasterToHost, HostToMaster>(stream).split();
        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        if let Some(prefix) = &self.prefix {
            prefix.take_inventory().await;
        }
        self.events.send_now(Event::LinkUp { address, outbox });
        let write = async {
            let mut pings = ticks(PING_INTERVAL);
            loop {
                let (message, _credit) = tokio::select! {
                    Some(message) = outgoing.recv() => message,
                    _ = pings.tick() => (HostToMaster::Ping, None),
                };
                match timeout(silence, sink.send(message)).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => return error.into(),
                    Err(_) => return LinkEnd::Silent,
                }
            }
        };
        let read = async {
            loop {
                match timeout(silence, orders.next()).await {
                    Ok(Some(Ok(MasterToHost::Refused { reason }))) => {
                        return LinkEnd::Refused(reason);
                    }
                    Ok(Some(Ok(MasterToHost::Lease(lease)))) => {
                        self.contact.send_replace(Some(LastContact::now(lease)));
                    }
                    Ok(Some(Ok(order))) => {
                        self.contact
                            .send_modify(|it| *it = it.map(|last| LastContact::now(last.lease)));
                        self.events.send(Event::Master(order)).await;
                    }
                    Ok(Some(Err(error))) => return error.into(),
                    Ok(None) => return LinkEnd::Closed,
                    Err(_) => return LinkEnd::Silent,
                }
            }
        };
        tokio::select! {
            biased;
            end = read => end,
            end = write => end,
        }
    }
}
