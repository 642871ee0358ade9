//! The HTTP API, on the master's Unix socket.

mod applications;
mod cache;
mod caller;
mod error;
mod hosts;
mod jobs;
mod logs;
mod submit;

use std::io;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{delete, get, post, put};
use tokio::net::UnixListener;

use crate::master::Master;
use error::ApiError;

/// Of a template with all that it imports.
const MAX_JSON_BYTES: usize = 16 << 20;

pub(crate) async fn serve(master: Master, listener: UnixListener) -> io::Result<()> {
    let routes = Router::new()
        .route("/jobs", post(submit::submit).get(jobs::list))
        .route("/jobs/{id}", get(jobs::status))
        .route("/jobs/{id}/cancel", post(jobs::cancel))
        .route("/jobs/{id}/hold", put(jobs::hold).delete(jobs::release))
        .route("/jobs/{id}/changes", get(jobs::changes))
        .route("/jobs/{id}/explanation", get(jobs::explain))
        .route("/jobs/{id}/logs/{stream}", get(logs::read))
        .route("/nodes", get(hosts::list))
        .route("/nodes/{name}/drain", put(hosts::drain).delete(hosts::resume))
        .route("/pause", put(hosts::pause).delete(hosts::unpause))
        .route("/cache", get(cache::list))
        .route("/cache/{name}", delete(cache::evict))
        .route("/cache/{name}/pin", put(cache::pin).delete(cache::unpin))
        .route("/preparations", post(cache::prepare))
        .route("/apps", get(applications::list).post(applications::add))
        .route("/apps/{name}/{version}", delete(applications::remove))
        .route("/packages/{sha256}", put(applications::upload));
    let api = Router::new()
        .nest("/v1", routes)
        .fallback(async || ApiError::NotFound("such route".into()))
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .layer(axum::middleware::map_response(error::in_one_form))
        .with_state(master);
    axum::serve(listener, api.into_make_service_with_connect_info::<caller::Peer>()).await
}
