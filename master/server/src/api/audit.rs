//! Recording what admins do. Every request passes here once its caller is known, so no route can
//! be left out.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::{Method, Uri};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use nix::unistd::User;
use topcluster_api::{AuditEntry, AuditFilter, Problem};
use utoipa::openapi::OpenApi;

use super::ApiError;
use super::caller::{Admin, Caller, look_up};
use super::connections::{Origin, Peer};
use super::openapi::summary;
use crate::master::Master;
use crate::{audit, tokens};

/// An admin submits jobs as any user does, and the jobs are on record.
const SUBMITTING: [&str; 2] = ["/v1/jobs", "/v1/uploads"];
/// This changes nothing, but takes everybody's data away.
const BACKUP: &str = "/v1/backup";
const TOKEN: &str = "/v1/tokens/";
const MAX_CHARACTERS: usize = 500;

tokio::task_local! {
    static DETAIL: RefCell<Option<String>>;
}

/// Adds to the request's entry what its path does not say. Bodies are not recorded, since they may
/// hold secrets.
pub(super) fn detail(text: impl Display) {
    let _ = DETAIL.try_with(|detail| detail.replace(Some(bounded(text))));
}

fn bounded(text: impl Display) -> String {
    text.to_string().chars().take(MAX_CHARACTERS).collect()
}

/// An admin may paste a token's secret where its id belongs.
fn without_secret(target: &Uri) -> String {
    match target.path().strip_prefix(TOKEN).is_some_and(|id| id.len() > tokens::ID_LENGTH) {
        true => format!("{TOKEN}..."),
        false => target.to_string(),
    }
}

/// The entry is stored first, since a caller who hangs up ends the request but not what it began.
pub(super) async fn record(
    State(master): State<Master>,
    caller: Caller,
    Extension(origin): Extension<Origin>,
    Extension(document): Extension<Arc<OpenApi>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (method, path) = (request.method(), request.uri().path());
    let is_submission = method == Method::POST && SUBMITTING.contains(&path);
    if !caller.is_admin || is_submission || method.is_safe() && path != BACKUP {
        return Ok(next.run(request).await);
    }
    let login = match origin.login {
        Some(uid) => {
            Some(look_up(move || User::from_uid(uid)).await?.map_or(uid.to_string(), |it| it.name))
        }
        None => None,
    };
    let route = request.extensions().get::<MatchedPath>();
    let entry = AuditEntry {
        time: SystemTime::now(),
        login: login.filter(|login| *login != caller.name),
        via: way_in(&caller, origin.peer),
        admin: Some(caller.name),
        action: bounded(format_args!("{method} {}", without_secret(request.uri()))),
        summary: route.and_then(|route| summary(&document, method, route.as_str())),
        detail: None,
        status: None,
    };
    let begun = entry.clone();
    let number = master.stored(move |it| it.store.audit(None, &begun)).await?;
    let mut logged = Logged(entry);
    let answer = async { (next.run(request).await, DETAIL.with(RefCell::take)) };
    let (response, detail) = DETAIL.scope(RefCell::default(), answer).await;
    let refusal = response.extensions().get::<Problem>().map(|it| bounded(&it.message));
    (logged.0.detail, logged.0.status) = (refusal.or(detail), Some(response.status().as_u16()));
    let entry = logged.0.clone();
    master.stored(move |it| it.store.audit(Some(number), &entry)).await?;
    Ok(response)
}

/// Goes to the master's log however the request ends.
struct Logged(AuditEntry);

impl Drop for Logged {
    fn drop(&mut self) {
        audit::log(&self.0);
    }
}

fn way_in(caller: &Caller, peer: Peer) -> String {
    let proof =
        caller.token.as_ref().map(|token| format!("token {}", tokens::id_of(&token.secret)));
    let proof = proof.unwrap_or("MUNGE".into());
    match peer {
        Peer::Local(_) => "socket".into(),
        Peer::Tunnel(_) => format!("{proof} in a tunnel"),
        Peer::Remote(address) => format!("{proof} from {address}"),
    }
}

/// List what admins have done
///
/// The oldest comes first.
#[utoipa::path(get, path = "/audit", params(AuditFilter), responses((status = OK, body = Vec<AuditEntry>)))]
pub(super) async fn list(
    State(master): State<Master>,
    _: Admin,
    Query(filter): Query<AuditFilter>,
) -> Result<Json<Vec<AuditEntry>>, ApiError> {
    Ok(Json(master.stored(move |it| it.store.audited(&filter)).await?))
}
