//! Issuing and revoking tokens.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use nix::unistd::User;
use topcluster_api::{IssuedToken, NewToken, Token, Tunnel};

use super::ApiError;
use super::caller::{Admin, Caller, look_up};
use crate::master::Master;

const MAX_LIFETIME_DAYS: u64 = 3660;
const TUNNEL_LIFETIME: Duration = Duration::from_secs(12 * 3600);

/// List the tokens
#[utoipa::path(get, path = "/tokens", responses((status = OK, body = Vec<Token>)))]
pub(super) async fn list(
    State(master): State<Master>,
    _: Admin,
) -> Result<Json<Vec<Token>>, ApiError> {
    Ok(Json(master.stored(|it| it.store.tokens()).await?))
}

/// Issue a token
///
/// Its secret is in this answer and nowhere else.
#[utoipa::path(post, path = "/tokens", request_body = NewToken, responses((status = CREATED, body = IssuedToken)))]
pub(super) async fn issue(
    State(master): State<Master>,
    _: Admin,
    Json(NewToken { user, lifetime, note }): Json<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>), ApiError> {
    if lifetime > Duration::from_secs(MAX_LIFETIME_DAYS * 24 * 3600) {
        return Err(ApiError::bad_input(&format!(
            "a token lasts at most {MAX_LIFETIME_DAYS} days"
        )));
    }
    let unknown = ApiError::bad_input(&format!("the master's machine has no account `{user}`"));
    let user = look_up(move || User::from_name(&user)).await?.ok_or(unknown)?.name;
    let expires = SystemTime::now() + lifetime;
    let issued = master.stored(move |it| it.store.issue_token(user, note, expires, false)).await?;
    super::audit::detail(format_args!("token {} for {}", issued.token.id, issued.token.user));
    Ok((StatusCode::CREATED, Json(issued)))
}

/// Get a token of your own for the dashboard
///
/// It is good only on the socket for tunnels, and replaces your last one.
#[utoipa::path(post, path = "/tunnel", responses((status = CREATED, body = Tunnel)))]
pub(super) async fn for_tunnel(
    State(master): State<Master>,
    caller: Caller,
) -> Result<(StatusCode, Json<Tunnel>), ApiError> {
    if caller.token.is_some() {
        return Err(ApiError::Forbidden("a token cannot make another, which would outlast it"));
    }
    let (user, expires) = (caller.name, SystemTime::now() + TUNNEL_LIFETIME);
    let issued =
        master.stored(move |it| it.store.issue_token(user, "dashboard".into(), expires, true));
    let token = issued.await?;
    master.revocations.send_replace(());
    let host = nix::unistd::gethostname().map_err(std::io::Error::from)?.to_string_lossy().into();
    let socket = std::path::absolute(master.config().tunnel_socket())?.display().to_string();
    Ok((StatusCode::CREATED, Json(Tunnel { host, socket, token })))
}

/// Revoke a token
#[utoipa::path(delete, path = "/tokens/{token}", responses((status = NO_CONTENT)))]
pub(super) async fn revoke(
    State(master): State<Master>,
    _: Admin,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    if !master.stored(move |it| it.store.revoke_token(&id)).await? {
        // The audit log keeps this message, and the id may be a secret that was pasted in its place.
        return Err(ApiError::NotFound("such token".into()));
    }
    master.revocations.send_replace(());
    Ok(StatusCode::NO_CONTENT)
}
