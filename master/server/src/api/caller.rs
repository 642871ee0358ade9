//! Who is calling, and which jobs they may see.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use nix::unistd::{Uid, User};
use tokio::sync::{Mutex, OnceCell};
use topcluster_api::Token;
use topcluster_control::Entry;
use topcluster_model::{JobId, Name};

use super::ApiError;
use crate::master::Master;

/// So that a client with many requests does not cost a directory server as many look-ups.
const ACCOUNT_FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) is_root: bool,
    pub(crate) is_admin: bool,
    /// Known by a browser's cookie.
    pub(crate) has_session: bool,
    pub(super) token: Option<UsedToken>,
    pub(super) groups: Arc<OnceCell<Vec<Name>>>,
}

#[derive(Clone)]
pub(super) struct UsedToken {
    pub(super) secret: String,
    pub(super) expires: SystemTime,
    pub(super) in_tunnel: bool,
}

/// What one connection to the socket last found out about its user, and when.
#[derive(Clone, Default)]
pub(super) struct KnownCaller(Arc<Mutex<Option<(Instant, Caller)>>>);

impl KnownCaller {
    pub(super) async fn or_look_up(&self, master: &Master, uid: Uid) -> Result<Caller, ApiError> {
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

/// A directory server may be slow to answer.
pub(super) async fn look_up(
    account: impl FnOnce() -> nix::Result<Option<User>> + Send + 'static,
) -> io::Result<Option<User>> {
    Ok(tokio::task::spawn_blocking(account).await??)
}

impl Caller {
    pub(crate) async fn groups(&self) -> Result<Vec<Name>, ApiError> {
        let look_up = async || {
            let name = self.name.clone();
            let account = tokio::task::spawn_blocking(move || {
                topcluster_machine::unprivileged_account(&name)
            });
            let groups = account.await??.groups;
            Ok(groups.into_iter().map(|(name, _)| name.into()).collect())
        };
        self.groups.get_or_try_init(look_up).await.cloned()
    }

    /// The groups that decide which images the caller may use. `run` has no images.
    pub(super) async fn image_groups(&self, master: &Master) -> Result<Vec<Name>, ApiError> {
        if master.config().is_embedded { Ok(Vec::new()) } else { self.groups().await }
    }

    const UNKNOWN: ApiError =
        ApiError::Forbidden("the master's machine does not know your account");

    pub(super) async fn of_uid(master: &Master, uid: Uid) -> Result<Self, ApiError> {
        match look_up(move || User::from_uid(uid)).await? {
            Some(user) => Ok(Self::new(master, user.name, uid)),
            // As in a container that was started with a bare number.
            None if master.config().is_embedded => Ok(Self::new(master, uid.to_string(), uid)),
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
        let token = master.stored(move |it| it.store.valid_token(&asked, in_tunnel)).await?;
        let Token { user, expires, .. } =
            token.ok_or(ApiError::Anonymous("that token is unknown, expired or revoked".into()))?;
        let user = look_up(move || User::from_name(&user)).await?.ok_or(Self::UNKNOWN)?;
        let token = Some(UsedToken { secret: secret.into(), expires, in_tunnel });
        Ok(Self { token, ..Self::new(master, user.name, user.uid) })
    }

    fn new(master: &Master, name: String, uid: Uid) -> Self {
        let is_admin =
            uid.is_root() || uid == Uid::effective() || master.config().admins.contains(&name);
        Self {
            name,
            is_root: uid.is_root(),
            is_admin,
            has_session: false,
            token: None,
            groups: Arc::default(),
        }
    }

    pub(super) fn may_see(&self, owner: &str) -> bool {
        self.is_admin || owner == self.name
    }

    /// Another user's job does not exist, as far as this one can tell.
    pub(super) async fn job(&self, master: &Master, id: JobId) -> Result<Entry, ApiError> {
        master
            .entry(id)
            .await?
            .filter(|it| self.may_see(&it.demand().owner))
            .ok_or(ApiError::no_job(id))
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
