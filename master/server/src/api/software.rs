//! Whether the site has a system and applications, for the plug-in to ask at a job's submission.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use topcluster_api::SoftwareCheck;
use topcluster_control::{Command, Reply, Submitter};
use topcluster_model::{ImageSource, Software};
use utoipa::IntoParams;

use super::ApiError;
use super::caller::Caller;
use crate::master::Master;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    os: Option<String>,
    /// `name` or `name/version`, or several with commas between them.
    app: Option<String>,
    /// The caller's own, as for `--image`. Only the site's rules are checked, not the image.
    #[param(value_type = Option<String>)]
    image: Option<ImageSource>,
    root: Option<bool>,
    /// Answer with a body that has the site's warnings.
    warnings: Option<bool>,
}

/// Check that a system and applications are on offer
///
/// If they are not, the error says what is.
#[utoipa::path(get, path = "/software", params(Wanted), responses((status = NO_CONTENT), (status = OK, body = SoftwareCheck)))]
pub(super) async fn check(
    State(master): State<Master>,
    caller: Caller,
    Query(Wanted { os, app, image, root, warnings }): Query<Wanted>,
) -> Result<Response, ApiError> {
    let submitter = Submitter { name: caller.name.as_str().into(), groups: caller.groups().await? };
    let software = Software::new(os.as_deref(), app.as_deref()).with_image(image);
    let software = Software { root: root.unwrap_or(false), ..software };
    let has_body = warnings == Some(true);
    Ok(match master.state.ask(Command::CheckSoftware(submitter, software.into())).await?? {
        Reply::Warnings(warnings) if has_body => Json(SoftwareCheck { warnings }).into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    })
}
