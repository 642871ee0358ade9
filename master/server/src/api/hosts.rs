//! The site's hosts and what they offer.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use topcluster_engine::{Engine, Host, Image};

use super::ApiError;
use super::caller::Caller;
use crate::master::Master;
use crate::views::{HostState, HostStatus, ImageStatus};

pub(super) async fn list(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Vec<HostStatus>>, ApiError> {
    let mut hosts = master.state.ask(|state| statuses(&state.engine)).await?;
    hosts.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    Ok(Json(hosts))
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
            (Some(_), true) => HostState::Up,
            (Some(_), false) => HostState::Down,
        },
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
