//! Frames on a byte stream: MessagePack, COBS-encoded, between zero bytes.
//!
//! A virtio-serial port has no connections, so a restarted peer may begin in the middle of a
//! frame. With a delimiter instead of a length, the next frame is readable whatever came before.

use std::io;
use std::marker::PhantomData;

use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Decoder, Encoder, Framed};

const MAX_FRAME_BYTES: usize = 16 << 20;
const MAX_JOBS_FRAME_BYTES: usize = 4 << 20;

/// A `Stream` of `In` and a `Sink` of `Out`.
pub type Link<T, In, Out> = Framed<T, Codec<In, Out>>;

/// A link over a connection, which ends at the first frame that cannot be read.
pub fn link<T: AsyncRead + AsyncWrite, In, Out>(stream: T) -> Link<T, In, Out> {
    Framed::new(stream, Codec::new(false))
}

/// A link over a serial port, which passes over frames that cannot be read.
pub fn serial_link<T: AsyncRead + AsyncWrite, In, Out>(port: T) -> Link<T, In, Out> {
    Framed::new(port, Codec::new(true))
}

/// Takes only smaller frames, so that whatever a job's process sends still fits when it is passed on.
pub fn from_a_job<T, In, Out>(mut link: Link<T, In, Out>) -> Link<T, In, Out> {
    link.codec_mut().most_read = MAX_JOBS_FRAME_BYTES;
    link
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a message is larger than {MAX_FRAME_BYTES} bytes")]
    TooLarge,
    #[error("a frame is damaged")]
    Damaged,
    #[error("a message cannot be read: {0}")]
    Unreadable(#[from] rmp_serde::decode::Error),
    #[error("a message cannot be written: {0}")]
    Unwritable(#[from] rmp_serde::encode::Error),
}

pub struct Codec<In, Out> {
    skips_garbage: bool,
    /// How much of the buffer is known to hold no delimiter.
    searched: usize,
    most_read: usize,
    messages: PhantomData<fn(Out) -> In>,
}

impl<In, Out> Codec<In, Out> {
    fn new(skips_garbage: bool) -> Self {
        Self { skips_garbage, searched: 0, most_read: MAX_FRAME_BYTES, messages: PhantomData }
    }
}

impl<In: DeserializeOwned, Out> Decoder for Codec<In, Out> {
    type Item = In;
    type Error = FrameError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<In>, FrameError> {
        while let Some(found) = memchr::memchr(0, &buffer[self.searched..]) {
            let length = std::mem::take(&mut self.searched) + found;
            let mut frame = buffer.split_to(length + 1);
            if length == 0 {
                continue;
            }
            let fits = length <= cobs::max_encoding_length(self.most_read);
            match if fits { read_frame(&mut frame[..length]) } else { Err(FrameError::TooLarge) } {
                Err(_) if self.skips_garbage => {}
                result => return result.map(Some),
            }
        }
        if buffer.len() > cobs::max_encoding_length(self.most_read) {
            if !self.skips_garbage {
                return Err(FrameError::TooLarge);
            }
            buffer.clear();
        }
        self.searched = buffer.len();
        Ok(None)
    }
}

fn read_frame<In: DeserializeOwned>(frame: &mut [u8]) -> Result<In, FrameError> {
    let length = cobs::decode_in_place(frame).map_err(|_| FrameError::Damaged)?;
    let mut reader = rmp_serde::Deserializer::from_read_ref(&frame[..length]);
    // Unknown fields are skipped recursively, and a guest must not choose our stack depth.
    reader.set_max_depth(64);
    Ok(In::deserialize(&mut reader)?)
}

impl<In, Out: Serialize> Encoder<Out> for Codec<In, Out> {
    type Error = FrameError;

    fn encode(&mut self, message: Out, buffer: &mut BytesMut) -> Result<(), FrameError> {
        let body = rmp_serde::to_vec_named(&message)?;
        if body.len() > MAX_FRAME_BYTES {
            return Err(FrameError::TooLarge);
        }
        buffer.put_u8(0);
        buffer.put_slice(&cobs::encode_vec(&body));
        buffer.put_u8(0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{SinkExt, StreamExt};
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    type TextLink = Link<DuplexStream, String, String>;

    #[tokio::test]
    async fn a_job_cannot_send_what_would_be_too_large_to_pass_on() {
        let (near, far) = duplex(MAX_FRAME_BYTES);
        let (mut job, mut agent): (TextLink, TextLink) = (link(near), from_a_job(serial_link(far)));
        job.send("x".repeat(MAX_JOBS_FRAME_BYTES + 100)).await.unwrap();
        job.send("hello".into()).await.unwrap();
        assert_eq!(agent.next().await.unwrap().unwrap(), "hello");
    }

    async fn half_a_frame_then_hello() -> DuplexStream {
        let (mut near, far) = duplex(1024);
        near.write_all(b"\0\x30the start of a frame").await.unwrap();
        let mut sender: TextLink = link(near);
        sender.send("hel\0lo".into()).await.unwrap();
        far
    }

    #[tokio::test]
    async fn a_serial_link_recovers_after_half_a_frame() {
        let mut receiver: TextLink = serial_link(half_a_frame_then_hello().await);
        assert_eq!(receiver.next().await.unwrap().unwrap(), "hel\0lo");
    }

    #[tokio::test]
    async fn a_connection_fails_at_half_a_frame() {
        let mut receiver: TextLink = link(half_a_frame_then_hello().await);
        assert!(matches!(receiver.next().await, Some(Err(FrameError::Damaged))));
    }

    #[test]
    fn an_endless_frame_is_not_buffered_without_bound() {
        let mut receiver: TextLink = link(duplex(1).0);
        let mut endless = BytesMut::from(&vec![1; 2 * MAX_FRAME_BYTES][..]);
        assert!(matches!(receiver.codec_mut().decode(&mut endless), Err(FrameError::TooLarge)));
    }
}
