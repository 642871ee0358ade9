//! One file from one machine to another. Both show the agents' credential.
//!
//! The caller sends a request after its length. It gets the file's length, the pieces from its
//! offset on and, for a site's image, the digest. A piece has 16 blocks, of which only those that
//! are not all zeros are sent, after a mask that says which.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use topcluster_model::{BaseImage, ImageKey};
use topcluster_protocol::pack;
use topcluster_protocol::tls::Credential;

const BLOCK_BYTES: usize = 64 << 10;
const PIECE_BYTES: usize = BLOCK_BYTES * u16::BITS as usize;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
/// A job that waits for its own image does better to convert it than to wait longer.
pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(5);
const STALL_TIME: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Own(ImageKey),
    /// `file` counts the manifest's files.
    Site {
        image: BaseImage,
        file: usize,
        offset: u64,
    },
}

pub(crate) enum Broken {
    Source(io::Error),
    Disk(io::Error),
}

/// Copies a user's converted image into an empty file.
pub async fn fetch_own_image(
    from: SocketAddr,
    credential: &Credential,
    key: &ImageKey,
    disk: File,
) -> io::Result<()> {
    let (length, mut source) = ask(from, credential, &Request::Own(key.clone())).await?;
    let received = receive(&mut source, disk, 0, length).await;
    received.map_err(|(Broken::Source(error) | Broken::Disk(error))| error)
}

/// Gives the file's length, and the stream that has its pieces.
pub(crate) async fn ask(
    from: SocketAddr,
    credential: &Credential,
    request: &Request,
) -> io::Result<(u64, impl AsyncRead + Unpin + use<>)> {
    let greeting = async {
        let (mut source, request) = (credential.connect(&from.to_string()).await?, pack(request)?);
        source.write_u16(request.len().try_into().or(Err(ErrorKind::InvalidInput))?).await?;
        source.write_all(&request).await?;
        source.flush().await?;
        let lacks = |_| io::Error::new(ErrorKind::NotFound, "it does not give out that file");
        io::Result::Ok((source.read_u64().await.map_err(lacks)?, source))
    };
    timeout(CONNECT_TIME, greeting).await?
}

/// Where a copy that has this many bytes goes on. Its last piece may have been written in part.
pub(crate) fn resume_at(bytes: u64) -> u64 {
    bytes - bytes % PIECE_BYTES as u64
}

fn pieces(offset: u64, length: u64) -> impl Iterator<Item = (u64, usize)> {
    let starts = (offset..length).step_by(PIECE_BYTES);
    starts.map(move |start| (start, (length - start).min(PIECE_BYTES as u64) as usize))
}

pub(crate) async fn send(
    caller: &mut (impl AsyncWrite + Unpin),
    file: File,
    offset: u64,
) -> io::Result<()> {
    let (length, file) = (file.metadata()?.len(), Arc::new(file));
    caller.write_u64(length).await?;
    caller.flush().await?;
    for (start, bytes) in pieces(offset, length) {
        let file = file.clone();
        let (mask, blocks) = spawn_blocking(move || read_piece(&file, start, bytes)).await??;
        let write = async {
            caller.write_u16(mask).await?;
            caller.write_all(&blocks).await?;
            caller.flush().await
        };
        timeout(STALL_TIME, write).await??;
    }
    Ok(())
}

fn read_piece(file: &File, start: u64, bytes: usize) -> io::Result<(u16, Vec<u8>)> {
    let (mut piece, mut mask, mut blocks) = (vec![0; bytes], 0, Vec::with_capacity(bytes));
    file.read_exact_at(&mut piece, start)?;
    for (number, block) in piece.chunks(BLOCK_BYTES).enumerate() {
        if *block != ZEROS[..block.len()] {
            mask |= 1 << number;
            blocks.extend_from_slice(block);
        }
    }
    Ok((mask, blocks))
}

/// The file must end at `offset`. Its length then always says how far the copy has come.
pub(crate) async fn receive(
    source: &mut (impl AsyncRead + Unpin),
    file: File,
    offset: u64,
    length: u64,
) -> Result<(), Broken> {
    let file = Arc::new(file);
    for (start, bytes) in pieces(offset, length) {
        let read = async {
            let (mask, mut blocks) = (source.read_u16().await?, Vec::new());
            let all = (0..bytes).step_by(BLOCK_BYTES);
            for within in all.filter(|within| mask & (1 << (within / BLOCK_BYTES)) != 0) {
                let mut block = vec![0; BLOCK_BYTES.min(bytes - within)];
                source.read_exact(&mut block).await?;
                blocks.push((start + within as u64, block));
            }
            io::Result::Ok(blocks)
        };
        let blocks = timeout(STALL_TIME, read).await.unwrap_or(Err(ErrorKind::TimedOut.into()));
        let (blocks, file) = (blocks.map_err(Broken::Source)?, file.clone());
        let write = spawn_blocking(move || {
            blocks.iter().try_for_each(|(at, block)| file.write_all_at(block, *at))?;
            let end = start + bytes as u64;
            if file.metadata()?.len() < end { file.set_len(end) } else { Ok(()) }
        });
        write.await.unwrap_or_else(|error| Err(error.into())).map_err(Broken::Disk)?;
    }
    Ok(())
}
