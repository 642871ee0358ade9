//! The site's hosts: what they offer, and keeping jobs off them.

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use topcluster_api::{Drain, HostStatus};
use topcluster_control::{Command, Control};

use super::ApiError;
use super::caller::{Admin, Caller};
use super::error::no_content;
use crate::master::Master;

/// A scheduler that takes longer is shown as it last answered.
const LISTING_PATIENCE: Duration = Duration::from_secs(1);
const LISTING_PAUSE: Duration = Duration::from_millis(50);
const FRESH_FOR_ADMINS: Duration = Duration::from_secs(2);
/// So that no user can keep the scheduler busy.
const FRESH_FOR_USERS: Duration = Duration::from_secs(20);

/// List the hosts
///
/// The scheduler is asked first, unless that was done in the last 20 seconds, or for an admin 2.
#[utoipa::path(get, path = "/nodes", responses((status = OK, body = Vec<HostStatus>)))]
pub(super) async fn list_afresh(
    master: State<Master>,
    caller: Caller,
) -> Result<Json<Vec<HostStatus>>, ApiError> {
    let fresh_for = if caller.is_admin { FRESH_FOR_ADMINS } else { FRESH_FOR_USERS };
    master.state.tell(Command::RefreshListing { fresh_for }).await;
    let asked = Instant::now();
    while master.state.peek(|control| control.engine().awaits_listing()).await?
        && asked.elapsed() < LISTING_PATIENCE
    {
        tokio::time::sleep(LISTING_PAUSE).await;
    }
    list(master, caller).await
}

pub(super) async fn list(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Vec<HostStatus>>, ApiError> {
    in_order(&master).await.map(Json)
}

pub(super) async fn in_order(master: &Master) -> Result<Vec<HostStatus>, ApiError> {
    let mut hosts = master.state.read(Control::host_statuses).await?;
    hosts.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    Ok(hosts)
}

type Answer = Result<StatusCode, ApiError>;

/// Give a host no new jobs
///
/// The host's running jobs carry on. With `move`, the resumable ones do so on other hosts.
#[utoipa::path(put, path = "/nodes/{name}/drain", request_body = Drain, responses((status = NO_CONTENT)))]
pub(super) async fn drain(
    master: State<Master>,
    _: Admin,
    Path(name): Path<String>,
    Json(drain): Json<Drain>,
) -> Answer {
    super::audit::detail(&drain.reason);
    no_content(
        &master.state,
        Command::Drain { host: name, reason: Some(drain.reason), moves_jobs: drain.moves_jobs },
    )
    .await
}

/// Use a host again
///
/// Also takes back into use what was set aside there for failing.
#[utoipa::path(delete, path = "/nodes/{name}/drain", responses((status = NO_CONTENT)))]
pub(super) async fn resume(master: State<Master>, _: Admin, Path(name): Path<String>) -> Answer {
    no_content(&master.state, Command::Drain { host: name, reason: None, moves_jobs: false }).await
}

/// Start no job anywhere
///
/// Jobs are still accepted, and those that run carry on.
#[utoipa::path(put, path = "/pause", responses((status = NO_CONTENT)))]
pub(super) async fn pause(master: State<Master>, _: Admin) -> Answer {
    no_content(&master.state, Command::Pause).await
}

/// Start jobs again
///
/// Also releases the jobs that are held because a backup was restored.
#[utoipa::path(delete, path = "/pause", responses((status = NO_CONTENT)))]
pub(super) async fn unpause(master: State<Master>, _: Admin) -> Answer {
    no_content(&master.state, Command::Unpause).await
}
