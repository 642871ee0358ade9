//! The dashboard. Its pages call the API's handlers, so they show a caller what the API would.

mod frame;
mod groups;
mod job;
mod jobs;
mod overview;
mod services;
mod session;
mod site;
mod submit;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::map_response;
use axum::routing::{get, post};

use crate::master::Master;

/// `guard` lets only known callers through to the routes that it is given.
pub(super) fn routes(guard: impl FnOnce(Router<Master>) -> Router<Master>) -> Router<Master> {
    let pages = Router::new()
        .route("/", get(overview::show))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(job::show))
        .route("/jobs/{id}/cancel", post(job::cancel))
        .route("/jobs/{id}/checkpoint", post(job::checkpoint))
        .route("/jobs/{id}/resume", post(job::resume))
        .route("/jobs/{id}/rerun", post(job::rerun))
        .route("/jobs/{id}/logs/{stream}", get(super::logs::read))
        .route("/submit", get(submit::form).post(submit::send))
        .route("/hosts", get(site::hosts))
        .route("/cache", get(site::cache))
        .route("/groups", get(groups::show))
        .route("/services", get(services::show))
        .route("/apps", get(site::applications));
    let asset = |kind, text| get(async move || ([(CONTENT_TYPE, kind)], text));
    guard(pages)
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/style.css", asset("text/css", include_str!("style.css")))
        .route("/live.js", asset("text/javascript", include_str!("live.js")))
        .layer(map_response(frame::finish))
}
