//! HTTP to the master, over its Unix socket or the network.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tokio_util::io::ReaderStream;
use topcluster_api::{ErrorBody, JobRef, JobStatus, Problem};
use topcluster_fetch::{HttpError, direct_client, root_cause};
use topcluster_model::JobId;
use topcluster_server::DEFAULT_SOCKET;

use crate::remote::{Remote, RemoteError, authorization};

const UPLOAD_BUFFER_BYTES: usize = 256 << 10;
/// How long to wait after the master has said that we ask too often.
pub(crate) const PAUSE: Duration = Duration::from_secs(1);
pub(crate) const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("no master answers at {place} ({}); `topcluster run` needs none", root_cause(.cause))]
    Unreachable { place: String, cause: reqwest::Error },
    #[error(transparent)]
    Remote(#[from] RemoteError),
    #[error("the connection to the master broke: {}", root_cause(.0))]
    Broken(#[from] reqwest::Error),
    #[error("{}", .0.message)]
    BadInput(Problem),
    #[error("{}", .0.message)]
    Denied(Problem),
    #[error("{}", .0.message)]
    TooFast(Problem),
    #[error("that cannot be part of a request: {0}")]
    Request(#[from] HttpError),
    #[error("the master's answer cannot be read: {0}")]
    Json(#[from] serde_json::Error),
}

type Result<T> = std::result::Result<T, ClientError>;

/// Where the master is.
#[derive(clap::Args)]
pub(crate) struct Destination {
    /// The master's socket
    #[arg(long, global = true, env = "TOPCLUSTER_SOCKET", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// A master on another machine, and its standby; $TOPCLUSTER_TOKEN, or else MUNGE, says who you are
    #[arg(
        long,
        global = true,
        env = "TOPCLUSTER_MASTER",
        value_name = "URL[,URL]",
        value_delimiter = ','
    )]
    master: Vec<String>,
    /// That master's certificate, or its authority's
    #[arg(long, global = true, env = "TOPCLUSTER_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

pub(crate) enum Client {
    Local(PathBuf),
    Remote(Remote),
}

pub(crate) struct Body {
    kind: &'static str,
    data: reqwest::Body,
}

impl Body {
    pub(crate) fn none() -> Self {
        Self::bytes("application/octet-stream", Vec::new())
    }

    pub(crate) fn bytes(kind: &'static str, data: Vec<u8>) -> Self {
        Self { kind, data: data.into() }
    }

    pub(crate) fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::bytes("application/json", serde_json::to_vec(value)?))
    }

    pub(crate) fn file(file: tokio::fs::File) -> Self {
        let pieces = ReaderStream::with_capacity(file, UPLOAD_BUFFER_BYTES);
        Self::stream("application/octet-stream", pieces)
    }

    pub(crate) fn stream(
        kind: &'static str,
        pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Self {
        Self { kind, data: reqwest::Body::wrap_stream(pieces) }
    }
}

/// Escapes a user's text as one segment of a path, or as a value in a query.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
}

pub(crate) fn path_of(job: &JobRef) -> String {
    format!("/jobs/{}", escaped(&job.to_string()))
}

/// Builds a query string from the options that have a value.
pub(crate) fn query(options: &[(&str, Option<String>)]) -> String {
    let given = options.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    given.map(|(name, value)| format!("{name}={}", escaped(value))).collect::<Vec<_>>().join("&")
}

impl Destination {
    pub(crate) fn client(self) -> Result<Client> {
        Ok(match self.master.is_empty() {
            true => Client::Local(self.socket),
            false => Client::Remote(Remote::new(&self.master, self.ca)?),
        })
    }
}

impl Client {
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.ask(Method::GET, path, Body::none()).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, path: &str, body: Body) -> Result<T> {
        self.ask(Method::POST, path, body).await
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<T> {
        parse(self.send(method, path, body).await?).await
    }

    /// Returns as soon as the answer begins.
    pub(crate) async fn stream(&self, path: &str) -> Result<Response> {
        self.send(Method::GET, path, Body::none()).await
    }

    pub(crate) async fn put(&self, path: &str, body: Body) -> Result<()> {
        self.send(Method::PUT, path, body).await.map(drop)
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, Body::none()).await.map(drop)
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<JobStatus> {
        self.get(&format!("/jobs/{id}")).await
    }

    pub(crate) async fn find(&self, job: &JobRef) -> Result<JobStatus> {
        self.get(&path_of(job)).await
    }

    pub(crate) async fn cancel(&self, id: JobId) -> Result<JobStatus> {
        self.post(&format!("/jobs/{id}/cancel"), Body::none()).await
    }

    /// Returns as soon as the answer begins, even while a streamed body is still being sent.
    pub(crate) async fn send(&self, method: Method, path: &str, body: Body) -> Result<Response> {
        let again = body.data.as_bytes().map(|data| (body.kind, data.to_vec()));
        let mut response = self.exchange(method.clone(), path, body).await?;
        // Commands that make many requests should slow down rather than break off.
        while response.headers().contains_key(RETRY_AFTER) {
            let Some((kind, data)) = again.clone() else {
                return Err(ClientError::TooFast(parse::<ErrorBody>(response).await?.error));
            };
            sleep(PAUSE).await;
            response = self.exchange(method.clone(), path, Body::bytes(kind, data)).await?;
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let ErrorBody { error } = parse(response).await?;
        let is_bad_input =
            [StatusCode::UNPROCESSABLE_ENTITY, StatusCode::NOT_FOUND].contains(&status);
        Err(if is_bad_input { ClientError::BadInput(error) } else { ClientError::Denied(error) })
    }

    async fn exchange(&self, method: Method, path: &str, body: Body) -> Result<Response> {
        let target = format!("/v1{path}");
        let (request, place) = match self {
            Self::Local(socket) => {
                let http = direct_client(None)?.unix_socket(socket.as_path()).build()?;
                let url = format!("http://localhost{target}");
                (http.request(method, url), socket.display().to_string())
            }
            Self::Remote(remote) => {
                let unreachable = |(place, cause)| ClientError::Unreachable { place, cause };
                let (address, http) = (remote.active().await.map_err(unreachable)?, &remote.http);
                let proof = authorization(method.as_str(), &target).await?;
                let url = format!("https://{address}{target}");
                (http.request(method, url).header(AUTHORIZATION, proof), address.into())
            }
        };
        let (http, request) = request.header(CONTENT_TYPE, body.kind).body(body.data).build_split();
        let request = request.map_err(HttpError::from)?;
        // A URL loses the segments `.` and `..`, even escaped ones, and would name another route.
        if !request.url().as_str().ends_with(&target) {
            return Err(ClientError::BadInput(Problem::at(0, "nothing is named `.` or `..`")));
        }
        http.execute(request).await.map_err(|cause| match cause.is_connect() {
            true => ClientError::Unreachable { place, cause },
            false => ClientError::Broken(cause),
        })
    }
}

/// Repeats a request while the master is away, as during a restart, for at most `limit`.
pub(crate) async fn retry(
    limit: Duration,
    request: impl AsyncFn() -> Result<Response>,
) -> Result<Response> {
    let deadline = Instant::now() + limit;
    loop {
        match request().await {
            Err(ClientError::Unreachable { .. } | ClientError::Broken(_))
                if Instant::now() < deadline =>
            {
                sleep(RECONNECT_PAUSE).await
            }
            result => return result,
        }
    }
}

async fn parse<T: DeserializeOwned>(response: Response) -> Result<T> {
    Ok(serde_json::from_slice(&response.bytes().await?)?)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_request_and_its_answer_stream_at_once() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let listener = tokio::net::UnixListener::bind(&socket).unwrap();
        let (keys, mut unsent) = tokio::sync::mpsc::channel(1);
        let master = async {
            let mut peer = listener.accept().await.unwrap().0;
            peer.read_u8().await.unwrap();
            peer.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n").await.unwrap();
            while peer.read_u8().await.unwrap() != b'!' {}
            peer.write_all(b"?").await.unwrap();
        };
        let user = async {
            let body = Body::stream(
                "text/plain",
                futures_util::stream::poll_fn(move |cx| unsent.poll_recv(cx)),
            );
            let answer = Client::Local(socket).send(Method::POST, "/terminal", body).await.unwrap();
            keys.send(Ok("!".into())).await.unwrap();
            answer.bytes().await.unwrap()
        };
        assert_eq!(tokio::join!(master, user).1, "?");
    }

    #[tokio::test]
    async fn a_name_cannot_lead_to_another_route() {
        let directory = tempfile::tempdir().unwrap();
        let client = Client::Local(directory.path().join("socket"));
        let climbing = client.stream(&format!("/apps/{}/pause", escaped(".."))).await;
        assert!(matches!(climbing, Err(ClientError::BadInput(_))));
        let absent = client.stream("/jobs?").await.unwrap_err().to_string();
        assert!(
            absent.starts_with("no master answers") && absent.contains("No such file"),
            "{absent}"
        );
    }
}
