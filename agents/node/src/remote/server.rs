//! Connections between the processes of one job.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use topcluster_protocol::{Link, link, next_connection};

use super::handshake::{HandshakeError, Key};
use super::wire::Frame;
use crate::error::{Cannot, Doing};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// How many connections may be in the handshake. More wait in the kernel's backlog.
const MAX_HANDSHAKES: usize = 128;

pub(crate) type Connection = Link<TcpStream, Frame, Frame>;

pub(crate) struct Server {
    listener: TcpListener,
    pub(crate) port: u16,
    key: Key,
    rank: u32,
}

impl Server {
    pub(crate) async fn bind(address: SocketAddr, key: Key, rank: u32) -> Result<Self, Cannot> {
        let listener = TcpListener::bind(address).await;
        Self::on(
            listener.doing(format_args!("listen on {address} for the job's commands"))?,
            key,
            rank,
        )
    }

    pub(crate) fn on(listener: TcpListener, key: Key, rank: u32) -> Result<Self, Cannot> {
        let port = listener.local_addr().doing("find a listener's port")?.port();
        Ok(Self { listener, port, key, rank })
    }

    pub(crate) async fn serve<F: Future<Output = ()> + Send>(
        self,
        receive: impl FnOnce(Connection) -> F + Clone + Send + 'static,
    ) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        let mut sessions = JoinSet::new();
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let (mut peer, _) = next_connection(|| self.listener.accept()).await;
            while sessions.try_join_next().is_some() {}
            let (key, rank, receive) = (self.key.clone(), self.rank, receive.clone());
            sessions.spawn(async move {
                let _ = peer.set_nodelay(true);
                if let Ok(Ok(())) = timeout(HANDSHAKE_LIMIT, key.admit(&mut peer, rank)).await {
                    drop(permit);
                    receive(link(peer)).await;
                }
            });
        }
    }
}

pub(crate) async fn connect(
    address: SocketAddr,
    key: &Key,
    rank: u32,
) -> Result<Connection, HandshakeError> {
    let connect = async {
        let mut connection = TcpStream::connect(address).await?;
        connection.set_nodelay(true)?;
        key.enter(&mut connection, rank).await?;
        Ok(link(connection))
    };
    let connected = timeout(CONNECT_LIMIT, connect).await;
    connected.unwrap_or_else(|elapsed| Err(HandshakeError::Io(elapsed.into())))
}
