//! The dashboard. Its pages call the API's handlers, so they show a caller what the API would. They
//! change nothing themselves: their buttons call the API's own routes.

mod applications;
mod cache;
mod controls;
mod failure;
mod files;
mod frame;
mod groups;
mod hosts;
mod job;
mod jobs;
mod overview;
mod services;
mod session;
mod shapes;
mod submit;
mod utilisation;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{from_fn, map_response};
use axum::routing::{get, post};

use crate::master::Master;

const SCRIPTS: [(&str, &str); 8] = [
    ("/actions.js", include_str!("assets/actions.js")),
    ("/api.js", include_str!("assets/api.js")),
    ("/live.js", include_str!("assets/live.js")),
    ("/log.js", include_str!("assets/log.js")),
    ("/submit.js", include_str!("assets/submit.js")),
    ("/templates.js", include_str!("assets/templates.js")),
    ("/terminal.js", include_str!("assets/terminal.js")),
    ("/update.js", include_str!("assets/update.js")),
];

/// `guard` lets only known callers through to the routes that it is given.
pub(super) fn routes(guard: impl FnOnce(Router<Master>) -> Router<Master>) -> Router<Master> {
    let pages = Router::new()
        .route("/", get(overview::show))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(job::show))
        .route("/jobs/{id}/files/{index}", get(files::download))
        .route("/jobs/{id}/logs/{stream}", get(super::logs::read))
        .route("/submit", get(submit::form))
        .route("/hosts", get(hosts::show))
        .route("/cache", get(cache::show))
        .route("/groups", get(groups::show))
        .route("/services", get(services::show))
        .route("/apps", get(applications::show))
        .fallback(failure::no_such_page)
        // Behind the guard, the page of a failure can name the caller.
        .layer(from_fn(failure::as_page));
    let asset = |kind, text| get(async move || ([(CONTENT_TYPE, kind)], text));
    let routes = guard(pages)
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/style.css", asset("text/css", include_str!("assets/style.css")));
    SCRIPTS
        .into_iter()
        .fold(routes, |routes, (path, text)| routes.route(path, asset("text/javascript", text)))
        .layer((map_response(frame::confine), from_fn(failure::as_page)))
}
