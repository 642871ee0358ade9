//! Deploying, watching, scaling and stopping services.

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use serde::Deserialize;
use topcluster_api::Problem;
use topcluster_control::{Command, CommandError, Reply, ServiceKey, Submitter};
use topcluster_services::views::{Endpoint, Endpoints, Scale, ServiceStatus};
use topcluster_services::{MAX_FILE_BYTES, Service};
use utoipa::IntoParams;

use super::ApiError;
use super::caller::Caller;
use crate::master::Master;

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Whose {
    /// For an admin, another user.
    owner: Option<String>,
}

/// The service in the request's path.
pub(super) struct Named(ServiceKey);

impl Whose {
    fn check(self, caller: &Caller) -> Result<Option<String>, ApiError> {
        if !caller.is_admin && self.owner.as_ref().is_some_and(|owner| *owner != caller.name) {
            return Err(ApiError::Forbidden("only an admin may reach another user's services"));
        }
        Ok(self.owner)
    }
}

impl FromRequestParts<Master> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, master: &Master) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, master).await?;
        let name = Path::from_request_parts(parts, master).await;
        let Path(name) = name.map_err(|error| ApiError::bad_input(&error))?;
        let Query(whose): Query<Whose> =
            Query::try_from_uri(&parts.uri).map_err(|error| ApiError::bad_input(&error))?;
        Ok(Self(ServiceKey { owner: whose.check(&caller)?.unwrap_or(caller.name), name }))
    }
}

async fn change(master: &Master, command: Command) -> Result<Json<ServiceStatus>, ApiError> {
    match master.state.ask(command).await?? {
        Reply::Service(status) => Ok(Json(*status)),
        _ => Err(ApiError::UnexpectedReply),
    }
}

/// Deploy a service
///
/// It updates the caller's service of that name, if there is one.
#[utoipa::path(
    post, path = "/services",
    request_body(content = String, content_type = "application/toml"),
    responses((status = OK, body = ServiceStatus))
)]
pub(super) async fn deploy(
    State(master): State<Master>,
    caller: Caller,
    body: Body,
) -> Result<Json<ServiceStatus>, ApiError> {
    if caller.is_root {
        return Err(ApiError::Forbidden("a site runs nothing as root; deploy as an ordinary user"));
    }
    let too_large = format!("a service file may have at most {} MiB", MAX_FILE_BYTES >> 20);
    let file = axum::body::to_bytes(body, MAX_FILE_BYTES).await;
    let file = file.map_err(|_| ApiError::bad_input(&too_large))?;
    let read = tokio::task::spawn_blocking(move || Service::parse(&file));
    let service = read.await?;
    let service = service.map_err(|it| ApiError::BadInput(Problem::at(it.line, it.to_string())))?;
    let owner = Submitter { name: caller.name.as_str().into(), groups: caller.groups().await? };
    change(&master, Command::Deploy(owner, Box::new(service))).await
}

/// List services
///
/// An admin sees everybody's.
#[utoipa::path(
    get, path = "/services", params(Whose), responses((status = OK, body = Vec<ServiceStatus>))
)]
pub(super) async fn list(
    State(master): State<Master>,
    caller: Caller,
    Query(whose): Query<Whose>,
) -> Result<Json<Vec<ServiceStatus>>, ApiError> {
    let owner = whose.check(&caller)?.or((!caller.is_admin).then_some(caller.name));
    Ok(Json(master.state.read(move |control| control.service_statuses(owner.as_deref())).await?))
}

/// Show a service
#[utoipa::path(
    get, path = "/services/{name}", params(Whose),
    responses((status = OK, body = ServiceStatus))
)]
pub(super) async fn status(
    State(master): State<Master>,
    Named(key): Named,
) -> Result<Json<ServiceStatus>, ApiError> {
    let status = master
        .state
        .read(|control| control.service_status(&key).ok_or(CommandError::NoSuchService(key)));
    Ok(Json(status.await??))
}

/// List a service's live endpoints, by component
#[utoipa::path(
    get, path = "/services/{name}/endpoints", params(Whose),
    responses((status = OK, body = BTreeMap<String, Vec<Endpoint>>))
)]
pub(super) async fn endpoints(
    State(master): State<Master>,
    Named(key): Named,
) -> Result<Json<Endpoints>, ApiError> {
    let endpoints = master.state.read(|control| {
        control.service(&key).map(|it| it.endpoints()).ok_or(CommandError::NoSuchService(key))
    });
    Ok(Json(endpoints.await??))
}

/// Set the hit rate that a service is sized for
#[utoipa::path(
    post, path = "/services/{name}/scale", params(Whose),
    request_body = Option<Scale>, responses((status = OK, body = ServiceStatus))
)]
pub(super) async fn scale(
    State(master): State<Master>,
    Named(key): Named,
    body: Option<Json<Scale>>,
) -> Result<Json<ServiceStatus>, ApiError> {
    let hit_rate = body.and_then(|scale| scale.hit_rate);
    change(&master, Command::Scale(key, hit_rate)).await
}

/// Stop a service
///
/// Answers once the decision is durable; the service is gone when its nodes have drained.
#[utoipa::path(
    delete, path = "/services/{name}", params(Whose),
    responses((status = OK, body = ServiceStatus))
)]
pub(super) async fn stop(
    State(master): State<Master>,
    Named(key): Named,
) -> Result<Json<ServiceStatus>, ApiError> {
    change(&master, Command::Stop(key)).await
}
