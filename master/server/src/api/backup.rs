//! A backup of the running master.

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::ApiError;
use super::caller::Admin;
use crate::backup;
use crate::master::Master;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Leave out the jobs' output.
    #[serde(default)]
    without_logs: bool,
}

/// Make a backup
#[utoipa::path(get, path = "/backup", params(Options), responses((status = OK, content_type = "application/zstd")))]
pub(super) async fn download(
    State(master): State<Master>,
    _: Admin,
    Query(options): Query<Options>,
) -> Result<impl IntoResponse, ApiError> {
    let (writer, reader) = tokio::io::duplex(BUFFER_BYTES);
    let out = SyncIoBridge::new(writer);
    let work = tokio::task::spawn_blocking(move || {
        let written = backup::write(
            &master.config().state_dir,
            &master.archive.store,
            !options.without_logs,
            out,
        );
        written.inspect_err(|error| tracing::error!("a backup failed: {error}"))
    });
    // A failure must break the answer off, or half a backup would look whole.
    let end = stream::once(async { Ok::<_, ApiError>(work.await?.map(|()| Default::default())?) });
    let archive = ReaderStream::with_capacity(reader, BUFFER_BYTES).err_into().chain(end);
    Ok(([(CONTENT_TYPE, "application/zstd")], Body::from_stream(archive)))
}
