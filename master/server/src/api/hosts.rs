//! The site's hosts: what they offer, and keeping jobs off them.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use topcluster_engine::{Engine, Event, Host, Image, SetAside};

use super::ApiError;
use super::caller::{Admin, Caller};
use crate::master::Master;
use crate::views::{Drain, HostState, HostStatus, ImageStatus};

/// List the hosts
#[utoipa::path(get, path = "/nodes", responses((status = OK, body = Vec<HostStatus>)))]
pub(super) async fn list(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Vec<HostStatus>>, ApiError> {
    let mut hosts = master.state.ask(|state| statuses(&state.engine)).await?;
    hosts.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    Ok(Json(hosts))
}

type Answer = Result<StatusCode, ApiError>;

/// Give a host no new jobs
///
/// The host's running jobs carry on.
#[utoipa::path(put, path = "/nodes/{name}/drain", request_body = Drain, responses((status = NO_CONTENT)))]
pub(super) async fn drain(
    master: State<Master>,
    _: Admin,
    Path(name): Path<String>,
    Json(drain): Json<Drain>,
) -> Answer {
    set_drained(&master, name, Some(drain.reason)).await
}

/// Use a host again
///
/// Also takes back into use what was set aside there for failing.
#[utoipa::path(delete, path = "/nodes/{name}/drain", responses((status = NO_CONTENT)))]
pub(super) async fn resume(master: State<Master>, _: Admin, Path(name): Path<String>) -> Answer {
    set_drained(&master, name, None).await
}

async fn set_drained(master: &Master, name: String, reason: Option<String>) -> Answer {
    let change = master.state.ask(move |state| {
        let found = state.engine.hosts().find(|(_, host)| *host.name == name);
        let (host, _) = found.ok_or(ApiError::NotFound(format!("host `{name}`")))?;
        state.handle(Event::Drain { host, reason });
        Ok(StatusCode::NO_CONTENT)
    });
    change.await?
}

/// Start no job anywhere
///
/// Jobs are still accepted, and those that run carry on.
#[utoipa::path(put, path = "/pause", responses((status = NO_CONTENT)))]
pub(super) async fn pause(master: State<Master>, _: Admin) -> Answer {
    master.state.ask(|state| state.handle(Event::Pause(true))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Start jobs again
///
/// Also releases the jobs that are held because a backup was restored.
#[utoipa::path(delete, path = "/pause", responses((status = NO_CONTENT)))]
pub(super) async fn unpause(master: State<Master>, _: Admin) -> Answer {
    let unpause = master.state.ask(|state| {
        state.handle(Event::Pause(false));
        state.release_restored()
    });
    unpause.await??;
    Ok(StatusCode::NO_CONTENT)
}

fn reason(engine: &Engine, host: &Host) -> Option<String> {
    let set_aside = host.health.set_aside.iter().map(|SetAside { image, reason }| {
        format!(
            "{} is set aside after failures: {reason}",
            image.as_deref().unwrap_or("bare metal")
        )
    });
    let paused = engine.is_paused().then(|| "all starts are paused".into());
    let closed = host.listing.as_ref().and_then(|listing| listing.closed.as_ref());
    let closed = closed.map(|reason| format!("the scheduler has it as {reason}"));
    let drained = host.health.drained.clone().into_iter().chain(closed);
    let reasons: Vec<_> = drained.chain(set_aside).chain(paused).collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

fn statuses(engine: &Engine) -> Vec<HostStatus> {
    let mut hosts: HashMap<_, _> = engine
        .hosts()
        .filter(|(_, host)| host.connected || host.listing.is_some())
        .map(|(id, host)| (id, status(engine, host)))
        .collect();
    for vm in engine.vms() {
        match hosts.get_mut(&vm.host) {
            Some(host) if vm.node().is_some() => host.running_vms += 1,
            Some(host) => host.pooled_vms += 1,
            None => {}
        }
    }
    hosts.into_values().collect()
}

fn status(engine: &Engine, host: &Host) -> HostStatus {
    let (facts, listing) = (host.facts.as_ref(), host.listing.as_ref());
    let image = |image: &Image| ImageStatus {
        name: image.name.to_string(),
        os: image.os.to_string(),
        mode: image.mode,
    };
    let preinstalled = facts.into_iter().flat_map(|facts| facts.preinstalled.iter().cloned());
    let installed = host.installed.iter().map(|copy| engine.app_value(copy).label);
    HostStatus {
        name: host.name.to_string(),
        state: match (listing, host.connected) {
            (None, _) => HostState::Unlisted,
            (Some(listing), false) if listing.asleep => HostState::Asleep,
            (Some(_), false) => HostState::Down,
            (Some(listing), _) if listing.closed.is_some() => HostState::Drained,
            _ if host.health.drained.is_some() => HostState::Drained,
            _ => HostState::Up,
        },
        reason: reason(engine, host),
        os: facts.map(|facts| facts.os.to_string()),
        cores: listing.map_or(0, |listing| listing.cores),
        held_cores: host.held_cores,
        memory_mib: listing.map_or(0, |listing| listing.memory_mib),
        accelerator: facts.and_then(|facts| facts.accelerator.as_deref().map(Into::into)),
        images: facts.into_iter().flat_map(|facts| &facts.images).map(image).collect(),
        applications: preinstalled.chain(installed).map(|label| label.to_string()).collect(),
        running_vms: 0,
        pooled_vms: 0,
    }
}
