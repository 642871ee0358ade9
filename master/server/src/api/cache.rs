//! The VM pool: its entries and their values, and warming, pinning and evicting them.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use topcluster_api::{Accepted, CacheEntry, Preparation};
use topcluster_control::{Command, Reply};
use topcluster_engine::Vm;
use topcluster_model::VmId;

use super::ApiError;
use super::caller::{Admin, Caller};
use super::error::no_content;
use crate::master::Master;

/// List the VMs
///
/// A user sees the VMs that have run no other user's payload.
#[utoipa::path(get, path = "/cache", responses((status = OK, body = Vec<CacheEntry>)))]
pub(super) async fn list(
    State(master): State<Master>,
    caller: Caller,
) -> Result<Json<Vec<CacheEntry>>, ApiError> {
    let visible = move |vm: &&Vm| {
        caller.is_admin || vm.tenant.as_deref().is_none_or(|tenant| tenant == caller.name)
    };
    let entries = master.state.read(|control| {
        control.engine().vms().filter(visible).map(|vm| control.cache_entry(vm)).collect()
    });
    Ok(Json(entries.await?))
}

/// Warm a VM or build an application ahead
#[utoipa::path(
    post, path = "/preparations", request_body = Preparation,
    responses((status = CREATED, body = Accepted))
)]
pub(super) async fn prepare(
    State(master): State<Master>,
    Admin(caller): Admin,
    Json(preparation): Json<Preparation>,
) -> Result<(StatusCode, Json<Accepted>), ApiError> {
    let own_account = (!caller.is_root).then_some(caller.name);
    let owner = master.config().service_account.clone().or(own_account).ok_or(ApiError::Forbidden(
        "a site runs no jobs as root; name an ordinary user as `service_account` in master.toml",
    ))?;
    match master.state.ask(Command::Prepare(owner.into(), Box::new(preparation))).await?? {
        Reply::Accepted(accepted) => {
            super::audit::detail(format_args!("job {}", accepted.id));
            Ok((StatusCode::CREATED, Json(accepted)))
        }
        _ => Err(ApiError::UnexpectedReply),
    }
}

/// Destroy a pooled VM
#[utoipa::path(delete, path = "/cache/{name}", responses((status = NO_CONTENT)))]
pub(super) async fn evict(master: State<Master>, _: Admin, name: Path<String>) -> Answer {
    no_content(&master.state, Command::Evict(vm(&master, &name)?)).await
}

/// Keep a VM from eviction
#[utoipa::path(put, path = "/cache/{name}/pin", responses((status = NO_CONTENT)))]
pub(super) async fn pin(master: State<Master>, _: Admin, name: Path<String>) -> Answer {
    no_content(&master.state, Command::Pin(vm(&master, &name)?, true)).await
}

/// Let a VM be evicted again
#[utoipa::path(delete, path = "/cache/{name}/pin", responses((status = NO_CONTENT)))]
pub(super) async fn unpin(master: State<Master>, _: Admin, name: Path<String>) -> Answer {
    no_content(&master.state, Command::Pin(vm(&master, &name)?, false)).await
}

type Answer = Result<StatusCode, ApiError>;

fn vm(master: &Master, name: &str) -> Result<VmId, ApiError> {
    VmId::from_name(name, &master.config().name.0).ok_or(ApiError::NotFound("such VM".into()))
}
