//! Passes a converted disk from one host's agent to another's, so that a site converts it once.
//!
//! Both show the agents' credential. The caller sends a key after its length, and gets the disk
//! after its length.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use topcluster_model::ImageKey;
use topcluster_protocol::tls::Credential;
use topcluster_protocol::{next_connection, pack, unpack};

use super::cache::Cache;

const PIECE_BYTES: usize = 1 << 20;
/// A caller that waits longer for its greeting, or for a piece, converts the image itself.
const CONNECT_TIME: Duration = Duration::from_secs(5);
const STALL_TIME: Duration = Duration::from_secs(60);
const MOST_CALLERS: usize = 256;

pub(super) async fn serve(listener: TcpListener, cache: Cache, credential: Credential) {
    let (room, mut callers) = (Arc::new(Semaphore::new(MOST_CALLERS)), JoinSet::new());
    while let Ok(permit) = room.clone().acquire_owned().await {
        let (caller, _) = next_connection(|| listener.accept()).await;
        while callers.try_join_next().is_some() {}
        let (cache, credential) = (cache.clone(), credential.clone());
        callers.spawn(async move { drop((send(caller, &cache, &credential).await, permit)) });
    }
}

async fn send(caller: TcpStream, cache: &Cache, credential: &Credential) -> io::Result<()> {
    let greeting = async {
        let mut caller = credential.accept(caller).await?;
        let mut key = vec![0; caller.read_u16().await?.into()];
        caller.read_exact(&mut key).await?;
        io::Result::Ok((caller, unpack::<ImageKey>(&key)?))
    };
    let (mut caller, key) = timeout(CONNECT_TIME, greeting).await??;
    let disk = cache.open(&key)?;
    caller.write_u64(disk.metadata()?.len()).await?;
    let mut disk = BufReader::with_capacity(PIECE_BYTES, File::from_std(disk));
    tokio::io::copy_buf(&mut disk, &mut caller).await?;
    caller.shutdown().await
}

pub(super) async fn fetch(
    from: SocketAddr,
    credential: &Credential,
    key: &ImageKey,
    disk: std::fs::File,
) -> io::Result<()> {
    let greeting = async {
        let (mut host, key) = (credential.connect(&from.to_string()).await?, pack(key)?);
        host.write_u16(key.len() as u16).await?;
        host.write_all(&key).await?;
        host.flush().await?;
        io::Result::Ok((host.read_u64().await?, host))
    };
    let (mut left, mut host) = timeout(CONNECT_TIME, greeting).await??;
    let (mut disk, mut buffer) = (File::from_std(disk), vec![0; PIECE_BYTES]);
    while left > 0 {
        let piece =
            &mut buffer[..PIECE_BYTES.min(left.try_into().or(Err(ErrorKind::InvalidData))?)];
        left -= timeout(STALL_TIME, host.read_exact(piece)).await?? as u64;
        disk.write_all(piece).await?;
    }
    disk.flush().await
}
