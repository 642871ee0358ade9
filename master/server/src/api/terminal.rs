//! A terminal as one request that streams both ways.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, LinesCodec};
use topcluster_api::JobRef;
use topcluster_protocol::terminal::PAYLOAD_SESSION;

use super::caller::Caller;
use super::{ApiError, naming};
use crate::master::Master;
use crate::terminals::Attachment;

const MAX_LINE_BYTES: usize = 1 << 20;

/// Attach to a job that was submitted with a `terminal`
///
/// The request is lines of JSON: `{"typed": [BYTE, ...]}`, `{"resized": {"rows": R, "columns": C}}`
/// and `"ended"`. The answer is the payload's output. Both flow at once.
#[utoipa::path(
    post, path = "/jobs/{id}/terminal", request_body(content_type = "application/x-ndjson"),
    responses((status = OK, content_type = "application/octet-stream"))
)]
pub(super) async fn attach(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
    body: Body,
) -> Result<Response, ApiError> {
    let job = naming::find_submitted(&master, &caller, &wanted).await?;
    let id = job.attempt().job;
    if *job.demand().owner != caller.name {
        return Err(ApiError::Forbidden("only its owner may type at a job's terminal"));
    }
    let array = job.member_of();
    let submission = master.stored(move |archive| archive.whole_submission(id, array)).await?;
    if job.outcome().is_some() || submission.payload.setup.terminal.is_none() {
        return Err(ApiError::Conflict(format!("job {wanted} has no terminal")));
    }
    Ok(join(master.terminals.attach((id, PAYLOAD_SESSION)), body))
}

/// The answer lasts until the node closes the session or the user leaves.
pub(super) fn join(attachment: Attachment, request: Body) -> Response {
    let input = attachment.input.clone();
    let request = super::body::reader(request);
    let mut lines = FramedRead::new(request, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
    let mut reader = JoinSet::new();
    reader.spawn(async move {
        while let Some(Ok(line)) = lines.next().await {
            input.send(serde_json::from_str(&line).ok()?).await.ok()?;
        }
        Some(())
    });
    let output = futures_util::stream::unfold((attachment, reader), async |mut held| {
        Some((Ok::<_, Infallible>(held.0.output.recv().await?), held))
    });
    ([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(output)).into_response()
}
