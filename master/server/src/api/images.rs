//! The site's images, and which revision of each jobs get.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use topcluster_api::SiteImage;
use topcluster_control::{Command, Control};

use super::ApiError;
use super::caller::{Admin, Caller};
use super::error::no_content;
use crate::master::Master;

/// List the images
#[utoipa::path(get, path = "/images", responses((status = OK, body = Vec<SiteImage>)))]
pub(super) async fn list(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Vec<SiteImage>>, ApiError> {
    Ok(Json(master.state.read(Control::site_images).await?))
}

/// Remove an image
///
/// Running jobs carry on. Its files are deleted once nothing rests on them.
#[utoipa::path(delete, path = "/images/{name}", responses((status = NO_CONTENT)))]
pub(super) async fn remove(
    master: State<Master>,
    _: Admin,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    no_content(&master.state, Command::RemoveImage(name.into())).await
}

/// Return to an image's previous revision
///
/// If a revision is still being probed or copied, that one is given up instead. Running jobs carry on.
#[utoipa::path(post, path = "/images/{name}/rollback", responses((status = OK, body = SiteImage)))]
pub(super) async fn roll_back(
    master: State<Master>,
    _: Admin,
    Path(name): Path<String>,
) -> Result<Json<SiteImage>, ApiError> {
    master.state.ask(Command::RollBackImage(name.as_str().into())).await??;
    let image =
        master.state.read(Control::site_images).await?.into_iter().find(|it| it.name == name);
    image.map(Json).ok_or_else(|| ApiError::NotFound(format!("image `{name}`")))
}
