//! Root's shell in a running guest, for admins.

use std::num::NonZeroU64;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;
use topcluster_control::{Command, CommandError, Reply};
use topcluster_model::VmId;
use topcluster_model::setup::WindowSize;
use topcluster_protocol::terminal::AdminShell;

use super::caller::Admin;
use super::{ApiError, terminal};
use crate::master::Master;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Any number that is new. The same one attaches to the same shell again.
    #[param(value_type = u64, minimum = 1)]
    session: NonZeroU64,
    /// With `columns`, the shell gets a terminal.
    rows: Option<u16>,
    columns: Option<u16>,
}

/// Open root's shell in a VM that serves a job
///
/// The streams are those of a job's terminal. The VM is destroyed when its job ends.
#[utoipa::path(
    post, path = "/cache/{name}/terminal", params(Options),
    request_body(content_type = "application/x-ndjson"),
    responses((status = OK, content_type = "application/octet-stream"))
)]
pub(super) async fn enter(
    State(master): State<Master>,
    Admin(admin): Admin,
    Path(name): Path<String>,
    Query(Options { session, rows, columns }): Query<Options>,
    body: Body,
) -> Result<Response, ApiError> {
    let size = rows.zip(columns).map(|(rows, columns)| WindowSize { rows, columns });
    let vm = VmId::from_name(&name, &master.config().name.0)
        .ok_or(CommandError::VmNotInUse(name.clone()))?;
    let shell = AdminShell { session: session.get(), size };
    let Reply::Node(place) = master.state.ask(Command::OpenShell(vm, shell)).await?? else {
        return Err(ApiError::UnexpectedReply);
    };
    tracing::info!(job = %place.node.attempt, admin = admin.name, "a shell is opened in {name}");
    Ok(terminal::join(master.terminals.attach((place.node.attempt.job, session.get())), body))
}
