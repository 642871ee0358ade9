//! Gives this machine's images to the hosts that ask for them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use topcluster_model::{BaseImage, ImageKey};
use topcluster_protocol::tls::Credential;
use topcluster_protocol::{next_connection, unpack};

use crate::digests;
use crate::local::Local;
use crate::wire::{self, CONNECT_TIME, Request};

const MOST_CALLERS: usize = 256;

/// Opens a user's converted image.
pub type OwnImages = Box<dyn Fn(&ImageKey) -> io::Result<File> + Send + Sync>;

struct Source {
    credential: Credential,
    revisions: watch::Receiver<Vec<Local>>,
    own_images: Option<OwnImages>,
    /// Who is being sent one of the site's images, once for each connection.
    receivers: Mutex<Vec<IpAddr>>,
}

pub async fn serve(
    listener: TcpListener,
    credential: Credential,
    revisions: watch::Receiver<Vec<Local>>,
    own_images: Option<OwnImages>,
) {
    let source =
        Arc::new(Source { credential, revisions, own_images, receivers: Mutex::default() });
    let (room, mut callers) = (Arc::new(Semaphore::new(MOST_CALLERS)), JoinSet::new());
    while let Ok(permit) = room.clone().acquire_owned().await {
        let (caller, peer) = next_connection(|| listener.accept()).await;
        while callers.try_join_next().is_some() {}
        let (source, peer) = (source.clone(), peer.ip().to_canonical());
        callers.spawn(async move { drop((source.answer(caller, peer).await, permit)) });
    }
}

impl Source {
    async fn answer(&self, caller: TcpStream, peer: IpAddr) -> io::Result<()> {
        let greeting = async {
            let mut caller = self.credential.accept(caller).await?;
            let mut request = vec![0; caller.read_u16().await?.into()];
            caller.read_exact(&mut request).await?;
            io::Result::Ok((caller, unpack::<Request>(&request)?))
        };
        let (mut caller, request) = timeout(CONNECT_TIME, greeting).await??;
        match request {
            Request::Own(key) => {
                let open = self.own_images.as_ref().ok_or(ErrorKind::NotFound)?;
                wire::send(&mut caller, open(&key)?, 0).await?;
            }
            Request::Site { image, file, offset } => {
                let BaseImage { name, build } = &image;
                let hosts = self.count(peer, true);
                tracing::info!(%peer, file, offset, hosts, "sending revision {build} of {name}");
                let sent = self.send(&mut caller, &image, file, offset).await;
                self.count(peer, false);
                sent.inspect_err(|error| {
                    tracing::warn!(%peer, "cannot send revision {build} of {name}: {error}");
                })?;
            }
        }
        caller.shutdown().await
    }

    /// Gives how many hosts are being served.
    fn count(&self, peer: IpAddr, has_come: bool) -> usize {
        let mut receivers = self.receivers.lock().unwrap_or_else(PoisonError::into_inner);
        match receivers.binary_search(&peer) {
            Ok(at) | Err(at) if has_come => receivers.insert(at, peer),
            Ok(at) => _ = receivers.remove(at),
            Err(_) => {}
        }
        receivers.chunk_by(|a, b| a == b).count()
    }

    async fn send(
        &self,
        caller: &mut (impl AsyncWrite + Unpin),
        image: &BaseImage,
        file: usize,
        offset: u64,
    ) -> io::Result<()> {
        let local = self.revisions.borrow().iter().find(|it| it.revision.is(image)).cloned();
        let path =
            local.and_then(|it| it.files.into_iter().nth(file)).ok_or(ErrorKind::NotFound)?;
        let file = tokio::fs::File::open(&path).await?.into_std().await;
        let digest = spawn_blocking(move || digests::expected(&path));
        wire::send(caller, file, offset).await?;
        caller.write_all(&digest.await??).await
    }
}
