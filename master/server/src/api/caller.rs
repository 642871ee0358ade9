//! Who is calling: the Unix socket's peer, by the kernel's word.

use std::borrow::Cow;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::serve::IncomingStream;
use nix::unistd::{Uid, User};
use tokio::net::UnixListener;
use topcluster_engine::Job;
use topcluster_model::JobId;

use super::ApiError;
use crate::master::{Master, Role};
use crate::state::State;

#[derive(Clone)]
pub(super) struct Peer(Option<Uid>);

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) name: String,
    pub(super) is_root: bool,
    pub(super) is_admin: bool,
}

/// A caller who may manage the site.
pub(super) struct Admin(pub(super) Caller);

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().map(|peer| Uid::from_raw(peer.uid())))
    }
}

impl FromRequestParts<Master> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, master: &Master) -> Result<Self, ApiError> {
        let unknown = || ApiError::Forbidden("the master's machine does not know your account");
        let peer = parts.extensions.get::<ConnectInfo<Peer>>();
        let uid = peer.and_then(|ConnectInfo(Peer(uid))| *uid).ok_or_else(unknown)?;
        // A directory server may be slow to answer.
        let user = tokio::task::spawn_blocking(move || User::from_uid(uid)).await;
        let name = match user.map_err(std::io::Error::from)?.map_err(std::io::Error::from)? {
            Some(user) => user.name,
            // As in a container that was started with a bare number.
            None if master.role == Role::Embedded => uid.to_string(),
            None => return Err(unknown()),
        };
        let is_admin =
            uid.is_root() || uid == Uid::effective() || master.config.admins.contains(&name);
        Ok(Self { name, is_root: uid.is_root(), is_admin })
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

impl Caller {
    /// Another user's job does not exist, as far as this one can tell.
    pub(super) fn job<'a>(&self, state: &'a State, id: JobId) -> Result<Cow<'a, Job>, ApiError> {
        let job = state.job(id)?.filter(|job| self.is_admin || *job.demand.owner == self.name);
        job.ok_or_else(|| ApiError::NotFound(format!("job {id} that you may see")))
    }
}
