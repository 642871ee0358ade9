//! HTTP to the master, over its Unix socket.

use std::io;
use std::path::PathBuf;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncBufRead;
use tokio::net::UnixStream;
use tokio_util::io::{ReaderStream, StreamReader};
use topcluster_server::views::{ErrorBody, Problem};

const UPLOAD_BUFFER_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("no master answers at {} ({cause}); `topcluster run` needs none", socket.display())]
    Unreachable { socket: PathBuf, cause: io::Error },
    #[error("the connection to the master broke: {0}")]
    Broken(#[from] hyper::Error),
    #[error("{}", .0.message)]
    BadInput(Problem),
    #[error("{}", .0.message)]
    Denied(Problem),
    #[error("that cannot be part of a request: {0}")]
    Request(#[from] hyper::http::Error),
    #[error("the master's answer cannot be read: {0}")]
    Json(#[from] serde_json::Error),
}

pub(crate) struct Client {
    socket: PathBuf,
}

/// One that is read as it comes.
pub(crate) type Answer = Box<dyn AsyncBufRead + Unpin>;

pub(crate) struct Body {
    kind: &'static str,
    data: BoxBody<Bytes, io::Error>,
}

impl Body {
    pub(crate) fn none() -> Self {
        Self::bytes("application/octet-stream", Vec::new())
    }

    pub(crate) fn bytes(kind: &'static str, data: Vec<u8>) -> Self {
        Self { kind, data: Full::from(data).map_err(|never| match never {}).boxed() }
    }

    pub(crate) fn json(value: &impl Serialize) -> Result<Self, ClientError> {
        Ok(Self::bytes("application/json", serde_json::to_vec(value)?))
    }

    pub(crate) fn file(file: tokio::fs::File) -> Self {
        let frames = ReaderStream::with_capacity(file, UPLOAD_BUFFER_BYTES).map_ok(Frame::data);
        Self { data: BoxBody::new(StreamBody::new(frames)), ..Self::none() }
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

impl Client {
    pub(crate) fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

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
        let body = self.send(Method::GET, path, Body::none()).await?;
        Ok(Box::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other))))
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
        let stream = UnixStream::connect(&self.socket).await;
        let stream = stream
            .map_err(|cause| ClientError::Unreachable { socket: self.socket.clone(), cause })?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::builder().method(method).uri(format!("/v1{path}"));
        let request = request.header(HOST, "localhost").header(CONTENT_TYPE, body.kind);
        let response = sender.send_request(request.body(body.data)?).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let ErrorBody { error } = parse(response.into_body()).await?;
        let is_bad_input =
            [StatusCode::UNPROCESSABLE_ENTITY, StatusCode::NOT_FOUND].contains(&status);
        Err(if is_bad_input { ClientError::BadInput(error) } else { ClientError::Denied(error) })
    }
}

async fn parse<T: DeserializeOwned>(body: Incoming) -> Result<T, ClientError> {
    Ok(serde_json::from_slice(&body.collect().await?.to_bytes())?)
}
