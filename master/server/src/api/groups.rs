//! The site's latency groups, and the measurements that they come from.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use topcluster_placement::{Measured, Summary, Topology};

use super::ApiError;
use super::caller::Caller;
use crate::master::Master;

/// List the latency groups
#[utoipa::path(get, path = "/groups", responses((status = OK, body = Summary)))]
pub(super) async fn list(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Summary>, ApiError> {
    let (topology, names) = site(&master).await?;
    Ok(Json(Summary::of_site(&topology, &names)))
}

/// List the measured round trips between hosts
#[utoipa::path(get, path = "/latencies", responses((status = OK, body = Measured)))]
pub(super) async fn latencies(
    State(master): State<Master>,
    _: Caller,
) -> Result<Json<Measured>, ApiError> {
    let (topology, names) = site(&master).await?;
    Ok(Json(Measured::new(topology.latencies(), names)))
}

/// With the names, by id, of the hosts that the scheduler lists.
async fn site(master: &Master) -> Result<(Arc<Topology>, Vec<Option<String>>), ApiError> {
    let site = master.state.read(|control| {
        let hosts = control.engine().hosts();
        let names = hosts.map(|(_, host)| host.listing.as_ref().map(|_| host.name.to_string()));
        (control.engine().topology().clone(), names.collect())
    });
    Ok(site.await?)
}
