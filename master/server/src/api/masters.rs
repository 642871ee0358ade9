//! The masters themselves: which is active, and reloading its configuration.

use axum::Json;
use axum::extract::State;
use topcluster_api::{Masters, Reloaded};
use topcluster_machine::this_machine;

use super::caller::Admin;
use super::{ApiError, audit};
use crate::master::Master;
use crate::reload::{self, ReloadError};

/// Show the active master and its standby
#[utoipa::path(get, path = "/masters", responses((status = OK, body = Masters)))]
pub(super) async fn show(State(master): State<Master>, _: Admin) -> Json<Masters> {
    let term = master.term.as_ref();
    Json(Masters {
        active: this_machine().name,
        term: term.map(|term| term.number),
        standby: term.and_then(|term| term.standby.borrow().present.clone()),
    })
}

/// Read master.toml again
///
/// Changes nothing if the file has a mistake, or a change that needs a restart.
#[utoipa::path(post, path = "/reload", responses((status = OK, body = Reloaded)))]
pub(super) async fn reload(
    State(master): State<Master>,
    _: Admin,
) -> Result<Json<Reloaded>, ApiError> {
    let file = master.config().path.display().to_string();
    // A caller who hangs up must not leave it half done.
    let reloaded = tokio::spawn(async move { reload::reload(&master).await }).await?;
    let changed = reloaded.map_err(|error| match error {
        ReloadError::Master(error) => error.into(),
        mistake => ApiError::bad_input(&mistake),
    })?;
    audit::detail(reload::describe(&changed));
    Ok(Json(Reloaded { machine: this_machine().name, file, changed }))
}
