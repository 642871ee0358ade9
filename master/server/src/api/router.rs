//! All routes. Each is registered from its own description, so none is left out of the OpenAPI
//! document, and the tests of access try all that are in it.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{any, get};
use axum::{Extension, Json, Router, middleware};
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{
    ApiError, applications, authentication, backup, cache, cross_site, dashboard, error, files,
    groups, hosts, images, jobs, logs, monitoring, openapi, rerun, services, shell, software,
    submit, terminal, tokens, usage,
};
use super::{audit, credential, masters};
use crate::master::Master;

/// Of a template with all that it imports.
const MAX_JSON_BYTES: usize = 16 << 20;

pub(super) fn described_routes() -> (Router<Master>, OpenApi) {
    let routes = OpenApiRouter::default()
        .routes(routes!(submit::submit, jobs::list))
        .routes(routes!(jobs::status))
        .routes(routes!(jobs::cancel))
        .routes(routes!(jobs::cancel_many))
        .routes(routes!(jobs::hold, jobs::release))
        .routes(routes!(jobs::checkpoint))
        .routes(routes!(jobs::resume))
        .routes(routes!(rerun::rerun))
        .routes(routes!(jobs::changes))
        .routes(routes!(jobs::explain))
        .routes(routes!(logs::read))
        .routes(routes!(terminal::attach))
        .routes(routes!(files::list))
        .routes(routes!(files::download))
        .routes(routes!(files::upload))
        .routes(routes!(hosts::list_afresh))
        .routes(routes!(hosts::drain, hosts::resume))
        .routes(routes!(hosts::pause, hosts::unpause))
        .routes(routes!(images::list))
        .routes(routes!(images::remove))
        .routes(routes!(images::roll_back))
        .routes(routes!(groups::list))
        .routes(routes!(groups::latencies))
        .routes(routes!(cache::list))
        .routes(routes!(cache::evict))
        .routes(routes!(cache::pin, cache::unpin))
        .routes(routes!(cache::prepare))
        .routes(routes!(shell::enter))
        .routes(routes!(applications::list, applications::add))
        .routes(routes!(applications::show_default))
        .routes(routes!(applications::show, applications::remove))
        .routes(routes!(applications::set_default))
        .routes(routes!(applications::unset_default))
        .routes(routes!(applications::deprecate, applications::undeprecate))
        .routes(routes!(applications::upload))
        .routes(routes!(super::bundles::gather))
        .routes(routes!(software::check))
        .routes(routes!(usage::report))
        .routes(routes!(services::list, services::deploy))
        .routes(routes!(services::status, services::stop))
        .routes(routes!(services::endpoints))
        .routes(routes!(services::scale))
        .routes(routes!(backup::download))
        .routes(routes!(masters::show))
        .routes(routes!(masters::reload))
        .routes(routes!(credential::show))
        .routes(routes!(credential::renew, credential::retire))
        .routes(routes!(audit::list))
        .routes(routes!(tokens::list, tokens::issue))
        .routes(routes!(tokens::for_tunnel))
        .routes(routes!(tokens::revoke));
    let (routes, document) = OpenApiRouter::default().nest("/v1", routes).split_for_parts();
    (routes, openapi::complete(document))
}

pub(crate) fn routes(master: Master) -> Router {
    let (routes, document) = described_routes();
    let described = Extension(Arc::new(document.clone()));
    let guard = |routes: Router<Master>| {
        routes
            .layer(middleware::from_fn_with_state(master.clone(), audit::record))
            .layer(described.clone())
            .layer(middleware::from_fn_with_state(master.clone(), authentication::authenticate))
    };
    let routes = routes.route("/v1/openapi.json", get(async move || Json(document)));
    guard(routes.route("/metrics", get(monitoring::metrics)))
        .route("/healthz", get(monitoring::health))
        .route("/readyz", get(monitoring::readiness))
        .layer(middleware::map_response(error::in_one_form))
        .merge(dashboard::routes(guard))
        .route("/v1/{*rest}", any(async || ApiError::NotFound("such route".into())))
        .layer((middleware::from_fn(cross_site::refuse), DefaultBodyLimit::max(MAX_JSON_BYTES)))
        .with_state(master)
}
