//! The VM pool: its entries and their values, and warming, pinning and evicting them.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use topcluster_engine::{AppValue, NotPooled, Purpose, Vm, VmState};
use topcluster_model::{Tier, VmId};

use super::ApiError;
use super::caller::{Admin, Caller};
use crate::master::Master;
use crate::state::{self, now};
use crate::views::{Accepted, CacheEntry, CacheState, CachedApp, Preparation};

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
    let entries = master
        .state
        .ask(|state| state.engine.vms().filter(visible).map(|vm| entry(state, vm)).collect());
    Ok(Json(entries.await?))
}

fn entry(state: &state::State, vm: &Vm) -> CacheEntry {
    let value = state.engine.vm_value(vm);
    let app = |app: AppValue| CachedApp {
        application: app.label.to_string(),
        deploy_seconds: app.deploy_seconds,
        probability: app.probability,
        replicas: app.replicas,
        value: app.value,
    };
    CacheEntry {
        name: state.vm_name(vm.id),
        host: state.engine.host(vm.host).name.to_string(),
        image: vm.kind.image.to_string(),
        cores: vm.kind.cores,
        memory_mib: vm.kind.memory_mib,
        disk_mib: vm.disk_mib,
        state: match vm.state {
            VmState::Pooled(Tier::Paused) => CacheState::Paused,
            VmState::Pooled(Tier::Saved) => CacheState::Saved,
            VmState::Bound(_) | VmState::Leaving(..) => CacheState::InUse,
        },
        owner: vm.tenant.as_deref().map(Into::into),
        pinned: vm.pinned,
        idle_seconds: if vm.node().is_some() { 0.0 } else { (now() - vm.last_used).as_secs_f64() },
        value: value.value,
        boot_value: value.boot_value,
        score: value.score,
        applications: value.apps.into_iter().map(app).collect(),
    }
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
    let owner = master.config.service_account.clone().or(own_account).ok_or(ApiError::Forbidden(
        "a site runs no jobs as root; name an ordinary user as `service_account` in master.toml",
    ))?;
    let accept =
        master.state.ask(move |state| state.submit(&owner, Purpose::Prepare, &preparation.into()));
    Ok((StatusCode::CREATED, Json(Accepted { id: accept.await??, warnings: Vec::new() })))
}

/// Destroy a pooled VM
#[utoipa::path(delete, path = "/cache/{name}", responses((status = NO_CONTENT)))]
pub(super) async fn evict(master: State<Master>, _: Admin, name: Path<String>) -> Answer {
    change(&master, &name, |state, vm| state.engine.evict(vm)).await
}

/// Keep a VM from eviction
#[utoipa::path(put, path = "/cache/{name}/pin", responses((status = NO_CONTENT)))]
pub(super) async fn pin(master: State<Master>, _: Admin, name: Path<String>) -> Answer {
    change(&master, &name, |state, vm| state.engine.pin(now(), vm, true)).await
}

/// Let a VM be evicted again
#[utoipa::path(delete, path = "/cache/{name}/pin", responses((status = NO_CONTENT)))]
pub(super) async fn unpin(master: State<Master>, _: Admin, name: Path<String>) -> Answer {
    change(&master, &name, |state, vm| state.engine.pin(now(), vm, false)).await
}

type Answer = Result<StatusCode, ApiError>;

async fn change(
    master: &Master,
    name: &str,
    change: fn(&mut state::State, VmId) -> Result<(), NotPooled>,
) -> Answer {
    let vm = VmId::from_name(name, &master.config.name.0).ok_or(NotPooled::Unknown)?;
    master.state.ask(move |state| change(state, vm)).await??;
    Ok(StatusCode::NO_CONTENT)
}
