//! Every failure as a page that leads on.

use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;

use super::frame::page;
use super::session;
use super::shapes::trouble;
use crate::api::ApiError;
use crate::api::caller::Caller;
use crate::api::error::problem_in;

pub(super) async fn no_such_page(uri: Uri) -> ApiError {
    ApiError::NotFound(format!("page {}", uri.path()))
}

pub(super) async fn as_page(request: Request, next: Next) -> Response {
    let caller = request.extensions().get::<Caller>().cloned();
    let to_sign_in = session::detour(&request);
    let response = next.run(request).await;
    let (status, kind) = (response.status(), response.headers().get(CONTENT_TYPE));
    let is_page = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if is_page || !(status.is_client_error() || status.is_server_error()) {
        return response;
    }
    if status == StatusCode::UNAUTHORIZED {
        return to_sign_in.into_response();
    }
    let title = match status {
        StatusCode::NOT_FOUND => "Not found",
        _ => "This page cannot be shown",
    };
    let problem = problem_in(response).await;
    let body = html! {
        h1 { (title) }
        (trouble(&problem.message))
        p { "Go to the " a href="/" { "overview" } " or to the " a href="/jobs" { "jobs" } "." }
    };
    (status, page(caller.as_ref(), title, &body)).into_response()
}
