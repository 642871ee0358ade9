//! The application repository: templates, their local packages, and which versions are preferred.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use tokio_util::io::SyncIoBridge;
use topcluster_api::{ApplicationDetails, ApplicationStatus, Deprecation, NewApplication};
use topcluster_control::{Command, CommandError, Control, Reply};

use super::caller::{Admin, Caller};
use super::error::no_content;
use super::{ApiError, audit};
use crate::master::Master;

/// List the applications
#[utoipa::path(get, path = "/apps", responses((status = OK, body = Vec<ApplicationStatus>)))]
pub(super) async fn list(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Vec<ApplicationStatus>>, ApiError> {
    Ok(Json(master.state.read(Control::applications).await?))
}

/// Show an application's default version
#[utoipa::path(get, path = "/apps/{name}", responses((status = OK, body = ApplicationDetails)))]
pub(super) async fn show_default(
    State(master): State<Master>,
    _: Admin,
    Path(name): Path<String>,
) -> Result<Json<ApplicationDetails>, ApiError> {
    details(&master, name, None).await
}

/// Show a version of an application
///
/// The start of a version stands for the one that a job would get for it.
#[utoipa::path(
    get, path = "/apps/{name}/{version}", responses((status = OK, body = ApplicationDetails))
)]
pub(super) async fn show(
    State(master): State<Master>,
    _: Admin,
    Path((name, version)): Path<(String, String)>,
) -> Result<Json<ApplicationDetails>, ApiError> {
    details(&master, name, Some(version)).await
}

async fn details(
    master: &Master,
    name: String,
    version: Option<String>,
) -> Result<Json<ApplicationDetails>, ApiError> {
    let details = master.state.read(move |control| control.application(&name, version.as_deref()));
    Ok(Json(details.await?.map_err(CommandError::from)?))
}

/// Offer an application
///
/// Replaces a template of the same name and version. Accepted jobs keep the one they had.
#[utoipa::path(
    post, path = "/apps", request_body = NewApplication,
    responses((status = CREATED, body = ApplicationStatus))
)]
pub(super) async fn add(
    State(master): State<Master>,
    _: Admin,
    Json(NewApplication { bundle }): Json<NewApplication>,
) -> Result<(StatusCode, Json<ApplicationStatus>), ApiError> {
    for package in bundle.local_packages() {
        if !master.packages.path(&package.sha256)?.exists() {
            let message = format!("{} has not been uploaded", package.path.display());
            return Err(ApiError::bad_input(&message));
        }
    }
    match master.state.ask(Command::AddApplication(Box::new(bundle))).await?? {
        Reply::Application(added) => {
            super::audit::detail(format_args!("{}/{}", added.name, added.version));
            Ok((StatusCode::CREATED, Json(*added)))
        }
        _ => Err(ApiError::UnexpectedReply),
    }
}

/// Withdraw an application
#[utoipa::path(delete, path = "/apps/{name}/{version}", responses((status = NO_CONTENT)))]
pub(super) async fn remove(
    State(master): State<Master>,
    _: Admin,
    Path((name, version)): Path<(String, String)>,
) -> Result<StatusCode, ApiError> {
    no_content(&master.state, Command::RemoveApplication { name, version }).await
}

/// Choose the version that jobs get which name none
///
/// Accepted jobs keep the version that they had.
#[utoipa::path(put, path = "/defaults/{name}/{version}", responses((status = NO_CONTENT)))]
pub(super) async fn set_default(
    State(master): State<Master>,
    _: Admin,
    Path((name, version)): Path<(String, String)>,
) -> Result<StatusCode, ApiError> {
    no_content(&master.state, Command::SetDefault { name, version: Some(version) }).await
}

/// Let the newest version be the default again
#[utoipa::path(delete, path = "/defaults/{name}", responses((status = NO_CONTENT)))]
pub(super) async fn unset_default(
    State(master): State<Master>,
    _: Admin,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    no_content(&master.state, Command::SetDefault { name, version: None }).await
}

/// Deprecate a version
///
/// Jobs then get it only if they name it or no other will do, and their owners are warned.
#[utoipa::path(
    put, path = "/deprecations/{name}/{version}", request_body = Option<Deprecation>,
    responses((status = NO_CONTENT))
)]
pub(super) async fn deprecate(
    State(master): State<Master>,
    _: Admin,
    Path((name, version)): Path<(String, String)>,
    body: Option<Json<Deprecation>>,
) -> Result<StatusCode, ApiError> {
    let message = body.map(|Json(it)| it.message).unwrap_or_default();
    audit::detail(&message);
    no_content(&master.state, Command::Deprecate { name, version, message: Some(message) }).await
}

/// Take a deprecation back
#[utoipa::path(delete, path = "/deprecations/{name}/{version}", responses((status = NO_CONTENT)))]
pub(super) async fn undeprecate(
    State(master): State<Master>,
    _: Admin,
    Path((name, version)): Path<(String, String)>,
) -> Result<StatusCode, ApiError> {
    no_content(&master.state, Command::Deprecate { name, version, message: None }).await
}

/// Upload a package that a template names
#[utoipa::path(
    put, path = "/packages/{sha256}", request_body(content_type = "application/octet-stream"),
    responses((status = NO_CONTENT))
)]
pub(super) async fn upload(
    State(master): State<Master>,
    _: Admin,
    Path(sha256): Path<String>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let contents = SyncIoBridge::new(super::body::reader(body));
    let put = tokio::task::spawn_blocking(move || master.packages.put(&sha256, contents));
    put.await??;
    Ok(StatusCode::NO_CONTENT)
}
