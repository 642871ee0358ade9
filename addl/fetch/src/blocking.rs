//! `GET` and `PUT` for threads that may block. A status other than 2xx is an error.
//!
//! reqwest's own blocking client cannot upload from a borrowed reader, nor limit how long an upload
//! stalls without limiting how long it takes.

use std::io::{self, Read};
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes};
use reqwest::header::LOCATION;
use reqwest::{Body, RequestBuilder, Response};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use crate::error::HttpError;

const MAX_REDIRECTS: usize = 10;
const CHUNK_BYTES: u64 = 256 << 10;

/// The body of an answer, received as it is read.
pub struct Download {
    pub length: Option<u64>,
    response: Response,
    unread: Bytes,
    runtime: Runtime,
}

/// Follows redirects, and sends the request's headers, such as a login, only to its first URL.
/// Each answer must begin within `limit`.
pub fn get(request: RequestBuilder, limit: Duration) -> io::Result<Download> {
    let (runtime, mut request) = (runtime()?, request);
    for _ in 0..=MAX_REDIRECTS {
        let (client, built) = request.build_split();
        let answer = async { client.execute(built?).await };
        let response = wait(&runtime, limit, answer)?;
        let location = response.headers().get(LOCATION);
        let Some(location) = location.filter(|_| response.status().is_redirection()) else {
            let response = successful(response)?;
            let length = response.content_length();
            return Ok(Download { length, response, unread: Bytes::new(), runtime });
        };
        let next = response.url().join(&String::from_utf8_lossy(location.as_bytes()));
        request = client.get(next.map_err(|_| HttpError::BadUrl)?);
    }
    Err(HttpError::TooManyRedirects.into())
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.runtime.block_on(self.response.chunk()).map_err(HttpError::from)? {
                Some(chunk) => self.unread = chunk,
                None => break,
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}

/// Sends `contents` as the body, and follows no redirect. The upload may take any time, but may not
/// stall for longer than `limit`.
pub fn put(request: RequestBuilder, mut contents: impl Read, limit: Duration) -> io::Result<()> {
    let runtime = runtime()?;
    let (chunks, mut unsent) = mpsc::channel::<io::Result<Vec<u8>>>(1);
    let body = Body::wrap_stream(futures_util::stream::poll_fn(move |cx| unsent.poll_recv(cx)));
    let mut answer = pin!(async { request.body(body).send().await });
    loop {
        // The request moves only inside `wait`. So if this read fails, the connection is cut, and
        // the server cannot take the part that it has for the whole.
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        if contents.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            break;
        }
        let step = async {
            tokio::select! {
                Ok(()) = chunks.send(Ok(chunk)) => Ok(None),
                early = &mut answer => early.map(Some),
            }
        };
        if let Some(early) = wait(&runtime, limit, step)? {
            return Err(successful(early).err().unwrap_or(HttpError::EarlyAnswer).into());
        }
    }
    drop(chunks);
    Ok(successful(wait(&runtime, limit, answer)?).map(drop)?)
}

fn successful(response: Response) -> Result<Response, HttpError> {
    let status = response.status();
    if status.is_success() { Ok(response) } else { Err(HttpError::Status(status)) }
}

fn wait<T>(
    runtime: &Runtime,
    limit: Duration,
    work: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, HttpError> {
    let outcome = runtime.block_on(async { tokio::time::timeout(limit, work).await });
    Ok(outcome.map_err(|_| HttpError::TimedOut)??)
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}
