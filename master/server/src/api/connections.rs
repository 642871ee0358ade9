//! Accepting connections, on the socket and under TLS, so that no peer can take them all.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::{Request, body::Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::unistd::Uid;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use topcluster_protocol::next_connection;

use super::caller::KnownCaller;

/// Following a job takes three, and a login node's users share one address.
const CONNECTIONS_PER_PEER: usize = 4096;
/// For a handshake, for a request's head, and between requests.
const PATIENCE: Duration = Duration::from_secs(30);

/// The other end of a connection, by the kernel's word.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Peer {
    Local(Uid),
    /// Whoever can reach the far end of this user's tunnel.
    Tunnel(Uid),
    Remote(IpAddr),
}

#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) peer: Peer,
    /// Who had logged in before they became the peer.
    pub(crate) login: Option<Uid>,
}

/// Closes the connection that a request came on.
#[derive(Clone, Default)]
pub(super) struct HangUp(pub(super) CancellationToken);

/// Each open connection holds a clone of its peer's counter.
#[derive(Default)]
struct Open(HashMap<Peer, Arc<()>>);

impl Open {
    fn admit(&mut self, peer: Peer) -> Option<Arc<()>> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, count| Arc::strong_count(count) > 1);
        }
        let count = self.0.entry(peer).or_default();
        (Arc::strong_count(count) <= CONNECTIONS_PER_PEER).then(|| count.clone())
    }
}

pub(crate) async fn serve_socket(routes: Router, listener: UnixListener, peer: fn(Uid) -> Peer) {
    accept_local(listener, peer, move |stream, origin| answer(routes.clone(), stream, origin))
        .await;
}

pub(crate) async fn accept_local<F: Future<Output = ()> + Send + 'static>(
    listener: UnixListener,
    peer: fn(Uid) -> Peer,
    serve: impl Fn(UnixStream, Origin) -> F,
) {
    let mut open = Open::default();
    loop {
        let (stream, _) = next_connection(|| listener.accept()).await;
        let Ok(credentials) = stream.peer_cred() else { continue };
        let peer = peer(Uid::from_raw(credentials.uid()));
        if let Some(place) = open.admit(peer) {
            let served =
                serve(stream, Origin { peer, login: credentials.pid().and_then(login_of) });
            tokio::spawn(async { (served.await, place) });
        }
    }
}

/// The kernel keeps it through sudo and su. A process that no login began has the largest id.
fn login_of(process: i32) -> Option<Uid> {
    let id = std::fs::read_to_string(format!("/proc/{process}/loginuid")).ok()?.parse().ok()?;
    (id != u32::MAX).then(|| Uid::from_raw(id))
}

pub(crate) async fn serve_network(routes: Router, listener: TcpListener, tls: TlsAcceptor) {
    let mut open = Open::default();
    loop {
        let (stream, address) = next_connection(|| listener.accept()).await;
        let peer = Peer::Remote(address.ip());
        let Some(place) = open.admit(peer) else { continue };
        let _ = stream.set_nodelay(true);
        let (routes, handshake) = (routes.clone(), timeout(PATIENCE, tls.accept(stream)));
        tokio::spawn(async move {
            if let Ok(Ok(stream)) = handshake.await {
                answer(routes, stream, Origin { peer, login: None }).await;
            }
            drop(place);
        });
    }
}

pub(crate) async fn answer(
    routes: Router,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    origin: Origin,
) {
    let (routes, known) = (TowerToHyperService::new(routes), KnownCaller::default());
    let hang_up = HangUp::default();
    let hung_up = hang_up.0.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(hang_up.clone());
        request.extensions_mut().insert(origin.peer);
        request.extensions_mut().insert(origin);
        request.extensions_mut().insert(known.clone());
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    hung_up
        .run_until_cancelled(http.serve_connection(TokioIo::new(stream), service).with_upgrades())
        .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_at_its_limit_gets_a_connection_when_it_closes_one_and_others_always_do() {
        let (mut open, greedy) = (Open::default(), Peer::Local(Uid::from_raw(1)));
        let mut held: Vec<_> = std::iter::from_fn(|| open.admit(greedy)).collect();
        assert_eq!(held.len(), CONNECTIONS_PER_PEER);
        assert!(open.admit(Peer::Local(Uid::from_raw(2))).is_some());
        held.pop();
        assert!(open.admit(greedy).is_some());
    }
}
