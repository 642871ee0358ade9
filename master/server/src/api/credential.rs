//! Replacing the agents' credential: a new key is added, copied to all, and the old one retired.

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use topcluster_api::{CredentialStatus, HostState};
use topcluster_machine::this_machine;
use topcluster_protocol::tls::{Credential, CredentialError};

use super::caller::Admin;
use super::{ApiError, audit, hosts};
use crate::keys_in_use::STANDBY;
use crate::master::Master;

const NAMES_SHOWN: usize = 8;

type Answer = Result<Json<CredentialStatus>, ApiError>;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Retirement {
    /// Even if that shuts hosts out until they get the file.
    #[serde(default)]
    force: bool,
}

/// Show the keys of the agents' credential, and who lacks the newest
#[utoipa::path(get, path = "/credential", responses((status = OK, body = CredentialStatus)))]
pub(super) async fn show(State(master): State<Master>, _: Admin) -> Answer {
    status(&master).await.map(Json)
}

/// Add a new key to the master's copy of the credential
///
/// The older keys stay good until they are retired.
#[utoipa::path(post, path = "/credential/keys", responses((status = OK, body = CredentialStatus)))]
pub(super) async fn renew(State(master): State<Master>, _: Admin) -> Answer {
    change(&master, Credential::add_key).await
}

/// Retire all keys but the newest
#[utoipa::path(
    delete, path = "/credential/keys", params(Retirement),
    responses((status = OK, body = CredentialStatus))
)]
pub(super) async fn retire(
    State(master): State<Master>,
    _: Admin,
    Query(Retirement { force }): Query<Retirement>,
) -> Answer {
    let CredentialStatus { keys, waiting_for, .. } = status(&master).await?;
    if !waiting_for.is_empty() && !force {
        return Err(ApiError::Conflict(format!(
            "{} would be shut out, for they have not used the newest key: {}. Copy the file to them, \
             or retire with --force",
            waiting_for.len(),
            waiting_for[..waiting_for.len().min(NAMES_SHOWN)].join(", "),
        )));
    }
    let (older, retiring) = (Vec::from_iter(keys.into_iter().skip(1)), master.clone());
    master.stored(move |it| retiring.keys_in_use.retire(&it.store, &older)).await?;
    change(&master, Credential::retire_older_keys).await
}

async fn change(master: &Master, edit: fn(&Credential) -> Result<(), CredentialError>) -> Answer {
    let credential = credential(master)?.clone();
    let changed = tokio::task::spawn_blocking(move || edit(&credential)).await?;
    changed.map_err(|error| ApiError::Conflict(error.to_string()))?;
    let status = status(master).await?;
    audit::detail(format_args!("keys: {}", status.keys.join(", ")));
    Ok(Json(status))
}

fn credential(master: &Master) -> Result<&Credential, ApiError> {
    let absent = || ApiError::NotFound("credential, since `agents.listen` is not set".into());
    master.credential.as_ref().ok_or_else(absent)
}

async fn status(master: &Master) -> Result<CredentialStatus, ApiError> {
    let (keys, config) = (credential(master)?.key_ids(), master.config());
    let hosts = hosts::in_order(master).await?.into_iter();
    let hosts = hosts.filter(|host| host.state != HostState::Unlisted).map(|host| host.name);
    let callers = hosts.chain((config.masters.len() > 1).then(|| STANDBY.into()));
    let lacks_newest = |name: &String| master.keys_in_use.of(name).as_ref() != keys.first();
    let waiting_for = callers.filter(|name| keys.len() > 1 && lacks_newest(name)).collect();
    let file = config.agents.credential.display().to_string();
    Ok(CredentialStatus { machine: this_machine().name, file, keys, waiting_for })
}
