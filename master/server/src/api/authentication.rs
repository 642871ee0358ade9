//! Finding out who is calling. Every request passes here before it reaches its route.

use std::time::{Duration, Instant, SystemTime};

use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, COOKIE};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::watch;
use tokio::time::timeout;
use topcluster_api::munge_purpose;

use super::caller::{Caller, KnownCaller, UsedToken};
use super::connections::Peer;
use super::lapse::answer_until;
use super::{ApiError, munge};
use crate::master::Master;

/// During a long request, its token's account may go and the clock may be set.
const TOKEN_FRESH_FOR: Duration = Duration::from_secs(60);
pub(super) const SESSION_COOKIE: &str = "__Host-topcluster=";

pub(super) async fn authenticate(
    State(master): State<Master>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut parts, body) = request.into_parts();
    // Before the token is looked up, so that no revocation falls between the two.
    let revocations = master.revocations.subscribe();
    let caller = match (parts.extensions.get(), parts.extensions.get::<KnownCaller>()) {
        (Some(Peer::Local(uid)), Some(known)) => known.or_look_up(&master, *uid).await?,
        _ => by_header(&master, &parts).await?,
    };
    let most = master.config().api.requests_per_second;
    if !caller.is_admin && !master.rate_limit.allows(&caller.name, most, Instant::now()) {
        return Err(ApiError::TooFast(most));
    }
    let (token, hang_up) = (caller.token.clone(), parts.extensions.remove().unwrap_or_default());
    parts.extensions.insert(caller);
    let answer = next.run(Request::from_parts(parts, body));
    Ok(match token {
        Some(token) => answer_until(token.lapse(master, revocations), hang_up, answer).await,
        None => answer.await,
    })
}

impl UsedToken {
    async fn lapse(self, master: Master, mut revocations: watch::Receiver<()>) -> ApiError {
        loop {
            let left = self.expires.duration_since(SystemTime::now()).unwrap_or_default();
            let _ = timeout(left.min(TOKEN_FRESH_FOR), revocations.changed()).await;
            if let Err(error) = Caller::of_token(&master, &self.secret, self.in_tunnel).await {
                return error;
            }
        }
    }
}

async fn by_header(master: &Master, parts: &Parts) -> Result<Caller, ApiError> {
    let in_tunnel = matches!(parts.extensions.get(), Some(Peer::Tunnel(_)));
    let header = parts.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    if let (None, Some(token)) = (header, token_in_cookie(&parts.headers)) {
        return Ok(Caller {
            has_session: true,
            ..Caller::of_token(master, token, in_tunnel).await?
        });
    }
    let (scheme, proof) = header.and_then(|header| header.split_once(' ')).unwrap_or_default();
    match (&*scheme.to_ascii_lowercase(), master.config().api.munge) {
        ("bearer", _) => Caller::of_token(master, proof.trim(), in_tunnel).await,
        ("munge", true) => {
            let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
            let uid = munge::verify(proof, &munge_purpose(parts.method.as_str(), target)).await?;
            Caller::of_uid(master, uid).await
        }
        (_, true) => Err(ApiError::Anonymous("send a token or a MUNGE credential".into())),
        (_, false) => Err(ApiError::Anonymous("this site needs a token over the network".into())),
    }
}

pub(super) fn token_in_cookie(headers: &HeaderMap) -> Option<&str> {
    let cookies = headers.get(COOKIE)?.to_str().ok()?;
    cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(SESSION_COOKIE))
}
