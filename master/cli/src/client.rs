//! HTTP to the master, over its Unix socket or the network.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_util::io::{ReaderStream, StreamReader};
use topcluster_server::DEFAULT_SOCKET;
use topcluster_server::views::{ErrorBody, Problem};

use crate::remote::{Remote, RemoteError, authorization};

const UPLOAD_BUFFER_BYTES: usize = 256 << 10;
/// After the master has said that we ask too often.
pub(crate) const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("no master answers at {place} ({cause}); `topcluster run` needs none")]
    Unreachable { place: String, cause: io::Error },
    #[error(transparent)]
    Remote(#[from] RemoteError),
    #[error("the connection to the master broke: {0}")]
    Broken(#[from] hyper::Error),
    #[error("{}", .0.message)]
    BadInput(Problem),
    #[error("{}", .0.message)]
    Denied(Problem),
    #[error("{}", .0.message)]
    TooFast(Problem),
    #[error("that cannot be part of a request: {0}")]
    Request(#[from] hyper::http::Error),
    #[error("the master's answer cannot be read: {0}")]
    Json(#[from] serde_json::Error),
}

/// Where the master is.
#[derive(clap::Args)]
pub(crate) struct Destination {
    /// The master's socket
    #[arg(long, global = true, env = "TOPCLUSTER_SOCKET", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// A master on another machine; $TOPCLUSTER_TOKEN, or else MUNGE, says who you are
    #[arg(long, global = true, env = "TOPCLUSTER_MASTER", value_name = "URL")]
    master: Option<Uri>,
    /// That master's certificate, or its authority's
    #[arg(long, global = true, env = "TOPCLUSTER_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

pub(crate) enum Client {
    Local(PathBuf),
    Remote(Remote),
}

/// One that is read as it comes.
pub(crate) type Answer = Box<dyn AsyncBufRead + Unpin>;

pub(crate) struct Body {
    kind: &'static str,
    data: BoxBody<Bytes, io::Error>,
    /// For sending it again. A stream cannot be.
    whole: Option<Bytes>,
}

impl Body {
    pub(crate) fn none() -> Self {
        Self::bytes("application/octet-stream", Vec::new())
    }

    pub(crate) fn bytes(kind: &'static str, data: Vec<u8>) -> Self {
        let whole = Bytes::from(data);
        let data = Full::new(whole.clone()).map_err(|never| match never {}).boxed();
        Self { kind, data, whole: Some(whole) }
    }

    pub(crate) fn json(value: &impl Serialize) -> Result<Self, ClientError> {
        Ok(Self::bytes("application/json", serde_json::to_vec(value)?))
    }

    pub(crate) fn file(file: tokio::fs::File) -> Self {
        Self::stream(
            "application/octet-stream",
            ReaderStream::with_capacity(file, UPLOAD_BUFFER_BYTES),
        )
    }

    pub(crate) fn stream(
        kind: &'static str,
        pieces: impl Stream<Item = io::Result<Bytes>> + Send + Sync + 'static,
    ) -> Self {
        Self { kind, data: BoxBody::new(StreamBody::new(pieces.map_ok(Frame::data))), whole: None }
    }
}

/// A user's text as one segment of a path, or as a value in a query.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
}

/// Of the options that have a value.
pub(crate) fn query(options: &[(&str, Option<String>)]) -> String {
    let given = options.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    given.map(|(name, value)| format!("{name}={}", escaped(value))).collect::<Vec<_>>().join("&")
}

impl Destination {
    pub(crate) fn client(self) -> Result<Client, ClientError> {
        Ok(match self.master {
            Some(url) => Client::Remote(Remote::new(url, self.ca)?),
            None => Client::Local(self.socket),
        })
    }
}

impl Client {
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        parse(self.send(Method::GET, path, Body::none()).await?).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Body,
    ) -> Result<T, ClientError> {
        parse(self.send(Method::POST, path, body).await?).await
    }

    pub(crate) async fn stream(&self, path: &str) -> Result<Answer, ClientError> {
        self.send(Method::GET, path, Body::none()).await.map(answer)
    }

    /// The answer comes while the body is still being sent.
    pub(crate) async fn converse(&self, path: &str, body: Body) -> Result<Answer, ClientError> {
        self.send(Method::POST, path, body).await.map(answer)
    }

    /// For a request whose whole answer is that it worked.
    pub(crate) async fn change(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<(), ClientError> {
        self.send(method, path, body).await.map(drop)
    }

    async fn send(&self, method: Method, path: &str, body: Body) -> Result<Incoming, ClientError> {
        let again = body.whole.clone().map(|data| (body.kind, data));
        let mut response = self.exchange(method.clone(), path, body).await?;
        // Commands that make many requests should slow down rather than break off.
        while response.headers().contains_key(RETRY_AFTER) {
            let Some((kind, data)) = again.clone() else {
                return Err(ClientError::TooFast(
                    parse::<ErrorBody>(response.into_body()).await?.error,
                ));
            };
            tokio::time::sleep(PAUSE).await;
            response = self.exchange(method.clone(), path, Body::bytes(kind, data.into())).await?;
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let ErrorBody { error } = parse(response.into_body()).await?;
        let is_bad_input =
            [StatusCode::UNPROCESSABLE_ENTITY, StatusCode::NOT_FOUND].contains(&status);
        Err(if is_bad_input { ClientError::BadInput(error) } else { ClientError::Denied(error) })
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<Response<Incoming>, ClientError> {
        let target = format!("/v1{path}");
        let request =
            Request::builder().method(&method).uri(&target).header(CONTENT_TYPE, body.kind);
        let unreachable = |place: String| |cause| ClientError::Unreachable { place, cause };
        match self {
            Self::Local(socket) => {
                let stream = UnixStream::connect(socket).await;
                let stream = stream.map_err(unreachable(socket.display().to_string()))?;
                ask(stream, request.header(HOST, "localhost").body(body.data)?).await
            }
            Self::Remote(remote) => {
                let stream = remote.connect().await.map_err(unreachable(remote.address.clone()))?;
                let request =
                    request.header(AUTHORIZATION, authorization(method.as_str(), &target).await?);
                ask(stream, request.header(HOST, &remote.address).body(body.data)?).await
            }
        }
    }
}

async fn ask(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<BoxBody<Bytes, io::Error>>,
) -> Result<Response<Incoming>, ClientError> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

fn answer(body: Incoming) -> Answer {
    Box::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)))
}

async fn parse<T: DeserializeOwned>(body: Incoming) -> Result<T, ClientError> {
    Ok(serde_json::from_slice(&body.collect().await?.to_bytes())?)
}
