//! The application repository: templates, and the local packages that they name.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use tokio_util::io::SyncIoBridge;
use topcluster_api::{ApplicationStatus, NewApplication};

use topcluster_control::{Command, Control, Reply};

use super::ApiError;
use super::caller::{Admin, Caller};
use super::error::no_content;
use crate::master::Master;

/// List the applications
#[utoipa::path(get, path = "/apps", responses((status = OK, body = Vec<ApplicationStatus>)))]
pub(super) async fn list(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Vec<ApplicationStatus>>, ApiError> {
    Ok(Json(master.state.read(Control::applications).await?))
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
