//! Whether the site has a system and applications, for the plug-in to ask at a job's submission.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use topcluster_control::{Command, Submitter};
use topcluster_model::{ImageSource, Software};
use utoipa::IntoParams;

use super::ApiError;
use super::caller::Caller;
use super::error::no_content;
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
}

/// Check that a system and applications are on offer
///
/// If they are not, the error says what is.
#[utoipa::path(get, path = "/software", params(Wanted), responses((status = NO_CONTENT)))]
pub(super) async fn check(
    State(master): State<Master>,
    caller: Caller,
    Query(Wanted { os, app, image, root }): Query<Wanted>,
) -> Result<StatusCode, ApiError> {
    let submitter = Submitter { name: caller.name.as_str().into(), groups: caller.groups().await? };
    let software = Software::new(os.as_deref(), app.as_deref()).with_image(image);
    let software = Software { root: root.unwrap_or(false), ..software };
    no_content(&master.state, Command::CheckSoftware(submitter, software.into())).await
}
