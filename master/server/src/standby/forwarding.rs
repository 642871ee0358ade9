//! A standby's calls to the active master, on the agents' port. With them, commands work on either
//! machine, and both masters have one key for staging passwords.
//!
//! ```text
//! standby: kind (1), user (4), login (4)
//! active:  term (8), and then HTTP for a user, or the key
//! ```

use std::io;
use std::time::Duration;

use axum::Router;
use futures_util::future::select_all;
use nix::unistd::Uid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::client::TlsStream;
use topcluster_protocol::tls::Credential;

use crate::api::{self, Origin, Peer};
use crate::master::Master;

const SOCKET: u8 = b's';
const TUNNEL: u8 = b't';
const KEY: u8 = b'k';
const NO_LOGIN: u32 = u32::MAX;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const BRIEF_TIME: Duration = Duration::from_millis(400);
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// Longer than a take-over.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) masters: Vec<String>,
    pub(super) credential: Credential,
    /// The latest that the lease has shown.
    pub(super) term: watch::Receiver<u64>,
}

impl Caller {
    /// During a take-over the user waits, and may then be served by this very master.
    pub(super) async fn forward(mut self, mut user: UnixStream, origin: Origin) {
        let (kind, uid) = match origin.peer {
            Peer::Local(uid) => (SOCKET, uid),
            Peer::Tunnel(uid) => (TUNNEL, uid),
            Peer::Remote(_) => return,
        };
        let call = self.call(kind, uid.as_raw(), origin.login.map_or(NO_LOGIN, Uid::as_raw));
        let Ok((mut active, term)) = timeout(PATIENCE, call).await else { return };
        tokio::select! {
            _ = copy_bidirectional(&mut user, &mut active) => {}
            // A master that is cut off would never close the connection.
            Ok(_) = self.term.wait_for(|latest| *latest > term) => {}
        }
    }

    /// The contents of the active master's `jobs.staging_key`, which are empty if it has none.
    pub(super) async fn staging_key(&self) -> io::Result<String> {
        let fetch = async {
            let mut key = String::new();
            self.call(KEY, 0, NO_LOGIN).await.0.read_to_string(&mut key).await.and(Ok(key))
        };
        timeout(ANSWER_TIME, fetch).await?
    }

    pub(super) async fn is_answered(&self) -> bool {
        timeout(BRIEF_TIME, self.call(KEY, 0, NO_LOGIN)).await.is_ok()
    }

    /// Calls all masters until one answers, which only the active one does.
    async fn call(&self, kind: u8, uid: u32, login: u32) -> (TlsStream<TcpStream>, u64) {
        let head = [&[kind][..], &uid.to_be_bytes(), &login.to_be_bytes()].concat();
        let (credential, head) = (&self.credential, &head);
        let keep_calling = |address: String| async move {
            loop {
                let call = async {
                    let mut stream = credential.connect_as_standby(&address).await?;
                    stream.write_all(head).await?;
                    stream.flush().await?;
                    stream.read_u64().await.map(|term| (stream, term))
                };
                match timeout(ANSWER_TIME, call).await {
                    Ok(Ok(answered)) => return answered,
                    _ => sleep(RETRY_PAUSE).await,
                }
            }
        };
        select_all(self.masters.iter().cloned().map(keep_calling).map(Box::pin)).await.0
    }
}

/// The active master's end. Whoever holds the agents' credential is trusted to speak for users.
pub(crate) async fn answer(
    master: &Master,
    routes: Router,
    mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<()> {
    let has_standby = !master.config().masters.is_empty();
    let Some(term) = master.term.as_ref().filter(|_| has_standby) else { return Ok(()) };
    let head = async {
        io::Result::Ok((
            stream.read_u8().await?,
            stream.read_u32().await?,
            stream.read_u32().await?,
        ))
    };
    let (kind, uid, login) = timeout(ANSWER_TIME, head).await??;
    stream.write_u64(term.number).await?;
    stream.flush().await?;
    let peer = match kind {
        SOCKET => Peer::Local(Uid::from_raw(uid)),
        TUNNEL => Peer::Tunnel(Uid::from_raw(uid)),
        KEY => {
            let key = tokio::fs::read(master.config().staging_key()).await;
            stream.write_all(&key.unwrap_or_default()).await?;
            return stream.shutdown().await;
        }
        _ => return Ok(()),
    };
    let login = (login != NO_LOGIN).then(|| Uid::from_raw(login));
    api::answer(routes, stream, Origin { peer, login }).await;
    Ok(())
}
