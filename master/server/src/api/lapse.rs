//! Ending a request when the token that it came with does.

use axum::body::{Body, HttpBody};
use axum::http::header::CONNECTION;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::task::JoinSet;

use super::ApiError;
use super::connections::HangUp;

/// `lapse` returns when the caller has lost its rights. An answer that streams then loses its
/// connection, since nobody asks for the next piece of one that the caller has stopped reading.
pub(super) async fn answer_until(
    lapse: impl Future<Output = ApiError> + Send + 'static,
    HangUp(hang_up): HangUp,
    answer: impl Future<Output = Response>,
) -> Response {
    let mut lapse = Box::pin(lapse);
    let response = tokio::select! {
        biased;
        response = answer => response,
        // An upload may still be read.
        error = &mut lapse => return ([(CONNECTION, "close")], error).into_response(),
    };
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    let mut watch = JoinSet::new();
    watch.spawn(async move {
        lapse.await;
        hang_up.cancel();
    });
    // The watch ends with the body, for a proxy may use the connection for another user next.
    response
        .map(|body| Body::from_stream(body.into_data_stream().inspect(move |_| _ = watch.len())))
}
