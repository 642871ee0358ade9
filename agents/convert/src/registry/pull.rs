//! Manifests and blobs from a registry, for a caller that blocks, with time limits and retries.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use bytes::{Buf, Bytes};
use reqwest::header::CONTENT_RANGE;
use reqwest::{Method, Response, StatusCode};
use tokio::runtime::{Builder, Runtime};
use topcluster_fetch::HttpError;
use topcluster_model::Reference;

use super::session::{Session, failure};
use crate::access::Access;
use crate::digest::Digest;
use crate::error::Cause;
use crate::image::{Blob, Blobs};

const RESOLVE_LIMIT: Duration = Duration::from_secs(10);
const MANIFEST_LIMIT: Duration = Duration::from_secs(60);
const PAUSES: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];
/// A download that got this much further has its retries anew.
const HEADWAY: u64 = 16 << 20;

pub(crate) struct Registry {
    session: Session,
    runtime: Detached,
}

/// A runtime whose end does not wait for a name lookup that hangs.
struct Detached(Option<Runtime>);

impl Detached {
    fn run<T>(&self, task: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
        let ended = || Cause::Runtime(io::ErrorKind::NotConnected.into());
        self.0.as_ref().ok_or_else(ended)?.block_on(task)
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Registry {
    pub(crate) fn new(image: &Reference, access: &Access) -> Result<Self, Cause> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(Cause::Runtime)?;
        Ok(Self { session: Session::new(image, access)?, runtime: Detached(Some(runtime)) })
    }

    /// Asks with HEAD first, which Docker Hub does not count as a pull.
    pub(crate) fn digest_of_tag(&mut self) -> Result<String, Cause> {
        let path = format!("manifests/{}", self.session.image.tag.as_deref().unwrap_or("latest"));
        let digest = self.within(RESOLVE_LIMIT, async |session| {
            let stated = match session.get(Method::HEAD, &path, 0).await {
                Ok(response) => (response.headers().get("docker-content-digest"))
                    .and_then(|digest| digest.to_str().ok()?.parse().ok()),
                Err(Cause::Status(StatusCode::METHOD_NOT_ALLOWED)) => None,
                Err(cause) => return Err(cause),
            };
            match stated {
                Some(digest) => Ok(digest),
                None => Ok(Digest::of(&document(session, &path).await?)),
            }
        });
        Ok(digest?.to_string())
    }

    fn within<T>(
        &mut self,
        limit: Duration,
        task: impl AsyncFnOnce(&mut Session) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let host = self.session.image.registry.clone();
        self.runtime.run(async {
            let outcome = tokio::time::timeout(limit, task(&mut self.session)).await;
            outcome.unwrap_or(Err(Cause::Network { host, cause: HttpError::TimedOut }))
        })
    }
}

impl Blobs for Registry {
    fn manifest(&mut self, digest: Digest) -> Result<Vec<u8>, Cause> {
        let (path, mut failures) = (format!("manifests/{digest}"), 0);
        loop {
            match self.within(MANIFEST_LIMIT, async |session| document(session, &path).await) {
                Ok(json) => return Ok(json),
                Err(cause) => pause_or_give_up(cause, &mut failures)?,
            }
        }
    }

    fn open(&mut self, blob: &Blob) -> Result<Box<dyn Read + '_>, Cause> {
        let digest = blob.digest.ok_or(Cause::damaged("a blob has no digest"))?;
        let download = Download {
            registry: self,
            path: format!("blobs/{digest}"),
            response: None,
            chunk: Bytes::new(),
            received: 0,
            repeated: 0,
            failures: 0,
            failed_at: 0,
        };
        Ok(Box::new(download.take(blob.size)))
    }
}

async fn document(session: &mut Session, path: &str) -> Result<Vec<u8>, Cause> {
    let response = session.get(Method::GET, path, 0).await?;
    session.body(response).await
}

fn pause_or_give_up(cause: Cause, failures: &mut usize) -> Result<(), Cause> {
    let pause = PAUSES.get(*failures).filter(|_| cause.may_pass()).ok_or(cause)?;
    *failures += 1;
    thread::sleep(*pause);
    Ok(())
}

/// One blob, over as many requests as it takes. It is read only up to the blob's size.
struct Download<'a> {
    registry: &'a mut Registry,
    path: String,
    response: Option<Response>,
    chunk: Bytes,
    received: u64,
    /// How much of the response we have had already, from a server that ignores ranges.
    repeated: u64,
    failures: usize,
    failed_at: u64,
}

impl Download<'_> {
    fn receive(&mut self) -> Result<(), Cause> {
        let Registry { session, runtime } = &mut *self.registry;
        let mut response = match self.response.take() {
            Some(response) => response,
            None => {
                let response = runtime.run(session.get(Method::GET, &self.path, self.received))?;
                self.repeated = (start_of(&response).and_then(|it| self.received.checked_sub(it)))
                    .ok_or(Cause::Protocol("sent another range than was asked for"))?;
                response
            }
        };
        let chunk = runtime.run(async {
            response.chunk().await.map_err(|error| failure(response.url(), error))
        })?;
        // Only a response that states no length can break off without an error.
        self.chunk =
            chunk.ok_or_else(|| match response.headers().contains_key("content-length") {
                true => Cause::Truncated,
                false => Cause::BrokenOff,
            })?;
        let repeated = self.repeated.min(self.chunk.len() as u64);
        self.chunk.advance(repeated as usize);
        self.repeated -= repeated;
        self.received += self.chunk.len() as u64;
        self.response = Some(response);
        Ok(())
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            if let Err(cause) = self.receive() {
                if self.received - self.failed_at >= HEADWAY {
                    self.failures = 0;
                }
                self.failed_at = self.received;
                pause_or_give_up(cause, &mut self.failures)?;
            }
        }
        let count = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

fn start_of(response: &Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}
