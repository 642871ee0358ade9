//! A request's body as a stream of bytes.

use std::io;

use axum::body::Body;
use futures_util::TryStreamExt;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

pub(super) fn reader(body: Body) -> impl AsyncRead + Send + Unpin {
    StreamReader::new(
        body.into_data_stream()
            .map_err(|cause| io::Error::new(io::ErrorKind::ConnectionAborted, cause)),
    )
}
