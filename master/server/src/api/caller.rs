//! Who is calling. Every request passes here before it reaches its route.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use nix::unistd::{Uid, User};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::timeout;
use topcluster_engine::{Job, Name};
use topcluster_model::JobId;

use super::connections::Peer;
use super::dashboard::token_in_cookie;
use super::lapse::answer_until;
use super::{ApiError, munge};
use crate::master::{Master, Role};
use crate::state;
use crate::views::{Token, munge_purpose};

/// So that a client with many requests does not cost a directory server as many look-ups.
const ACCOUNT_FRESH_FOR: Duration = Duration::from_secs(5);
/// During a long request, its token's account may go and the clock may be set.
const TOKEN_FRESH_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) is_root: bool,
    pub(crate) is_admin: bool,
    /// Known by a browser's cookie.
    pub(crate) has_session: bool,
    token: Option<UsedToken>,
    groups: Arc<OnceCell<Vec<Name>>>,
}

#[derive(Clone)]
struct UsedToken {
    secret: String,
    expires: SystemTime,
    in_tunnel: bool,
}

/// What one connection to the socket last found out about its user, and when.
#[derive(Clone, Default)]
pub(super) struct KnownCaller(Arc<Mutex<Option<(Instant, Caller)>>>);

impl KnownCaller {
    async fn or_look_up(&self, master: &Master, uid: Uid) -> Result<Caller, ApiError> {
        let mut known = self.0.lock().await;
        let fresh = match known.take().filter(|(at, _)| at.elapsed() < ACCOUNT_FRESH_FOR) {
            Some(fresh) => fresh,
            None => (Instant::now(), Caller::of_uid(master, uid).await?),
        };
        Ok(known.insert(fresh).1.clone())
    }
}

/// A caller who may manage the site.
pub(crate) struct Admin(pub(crate) Caller);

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
    let most = master.config.api.requests_per_second;
    if !caller.is_admin && !master.pace.allows(&caller.name, most, Instant::now()) {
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
    match (&*scheme.to_ascii_lowercase(), master.config.api.munge) {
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

/// A directory server may be slow to answer.
pub(super) async fn look_up(
    account: impl FnOnce() -> nix::Result<Option<User>> + Send + 'static,
) -> io::Result<Option<User>> {
    Ok(tokio::task::spawn_blocking(account).await??)
}

impl Caller {
    pub(crate) async fn groups(&self) -> io::Result<Vec<Name>> {
        let look_up = async || {
            let name = self.name.clone();
            let account = tokio::task::spawn_blocking(move || topcluster_relay::account(&name));
            let groups = account.await?.map_err(io::Error::other)?.groups;
            Ok(groups.into_iter().map(|(name, _)| name.into()).collect())
        };
        self.groups.get_or_try_init(look_up).await.cloned()
    }

    const UNKNOWN: ApiError =
        ApiError::Forbidden("the master's machine does not know your account");

    async fn of_uid(master: &Master, uid: Uid) -> Result<Self, ApiError> {
        match look_up(move || User::from_uid(uid)).await? {
            Some(user) => Ok(Self::new(master, user.name, uid)),
            // As in a container that was started with a bare number.
            None if master.role == Role::Embedded => Ok(Self::new(master, uid.to_string(), uid)),
            None => Err(Self::UNKNOWN),
        }
    }

    /// The account is looked up each time, so a token is worth nothing once that is gone.
    pub(crate) async fn of_token(
        master: &Master,
        secret: &str,
        in_tunnel: bool,
    ) -> Result<Self, ApiError> {
        let asked = secret.to_owned();
        let token = master.state.ask(move |state| state.valid_token(&asked, in_tunnel)).await??;
        let Token { user, expires, .. } =
            token.ok_or(ApiError::Anonymous("that token is unknown, expired or revoked".into()))?;
        let user = look_up(move || User::from_name(&user)).await?.ok_or(Self::UNKNOWN)?;
        let token = Some(UsedToken { secret: secret.into(), expires, in_tunnel });
        Ok(Self { token, ..Self::new(master, user.name, user.uid) })
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    fn new(master: &Master, name: String, uid: Uid) -> Self {
        let is_admin =
            uid.is_root() || uid == Uid::effective() || master.config.admins.contains(&name);
        Self {
            name,
            is_root: uid.is_root(),
            is_admin,
            has_session: false,
            token: None,
            groups: Arc::default(),
        }
    }

    /// Another user's job does not exist, as far as this one can tell.
    pub(crate) fn job<'a>(
        &self,
        state: &'a state::State,
        id: JobId,
    ) -> Result<Cow<'a, Job>, ApiError> {
        let job = state.job(id)?.filter(|job| self.is_admin || *job.demand.owner == self.name);
        job.ok_or_else(|| ApiError::NotFound(format!("job {id} that you may see")))
    }
}

impl FromRequestParts<Master> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Master) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or(ApiError::Anonymous("say who you are".into()))
    }
}

impl FromRequestParts<Master> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, master: &Master) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, master).await?;
        caller
            .is_admin
            .then_some(Self(caller))
            .ok_or(ApiError::Forbidden("only an admin may do this"))
    }
}
