//! Signing in: the browser keeps a token in a cookie that scripts cannot read.

use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::SET_COOKIE;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use maud::html;
use serde::Deserialize;

use super::frame::document;
use super::shapes::{escaped, trouble};
use crate::api::Peer;
use crate::api::authentication::{SESSION_COOKIE, token_in_cookie};
use crate::api::caller::Caller;
use crate::master::Master;

const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Detour {
    /// The page that was asked for.
    next: String,
    /// The browser had a token.
    lapsed: bool,
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
    #[serde(default)]
    next: String,
}

/// Leads to signing in, and from there back to the page that this request is for.
pub(super) fn detour(request: &Request) -> Redirect {
    let next = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let lapsed = if token_in_cookie(request.headers()).is_some() { "&lapsed=true" } else { "" };
    Redirect::to(&format!("/sign-in?next={}{lapsed}", escaped(next)))
}

pub(super) async fn form(Query(Detour { next, lapsed }): Query<Detour>) -> Html<String> {
    render(&next, lapsed.then_some("Your token has expired or was revoked. Sign in with another."))
}

pub(super) async fn sign_in(
    State(master): State<Master>,
    Extension(peer): Extension<Peer>,
    Form(SignIn { token, next }): Form<SignIn>,
) -> Response {
    let token = token.trim();
    match Caller::of_token(&master, token, matches!(peer, Peer::Tunnel(_))).await {
        Ok(_) => {
            let cookie = format!("{SESSION_COOKIE}{token}; {ATTRIBUTES}");
            ([(SET_COOKIE, cookie)], Redirect::to(own_page(&next))).into_response()
        }
        Err(error) => {
            (StatusCode::FORBIDDEN, render(&next, Some(&error.to_string()))).into_response()
        }
    }
}

pub(super) async fn sign_out() -> impl IntoResponse {
    ([(SET_COOKIE, format!("{SESSION_COOKIE}; Max-Age=0; {ATTRIBUTES}"))], Redirect::to("/sign-in"))
}

/// Anyone can write a link with a `next`. A browser takes `//name` for another site, reads `\` as
/// `/`, and passes over tabs.
fn own_page(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && next.starts_with('/') && !next.starts_with("//") { next } else { "/" }
}

fn render(next: &str, problem: Option<&str>) -> Html<String> {
    let body = html! {
        form.card.narrow method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(problem) = problem { (trouble(problem)) }
            input type="hidden" name="next" value=(next);
            label { "Token" input type="password" name="token" required autofocus; }
            p.hint { "An admin makes one with " code { "topcluster token create" } ". For a tunnel, " code { "topcluster dashboard" } " prints yours." }
            button.primary { "Sign in" }
        }
    };
    document("Sign in", &html! {}, &body)
}

#[cfg(test)]
mod tests {
    use super::own_page;

    #[test]
    fn signing_in_leads_only_to_a_page_of_this_site() {
        assert_eq!(own_page("/jobs?name=a%20b"), "/jobs?name=a%20b");
        for next in
            ["", "https://example.org", "//example.org", "/\\example.org", "/\t/example.org", "/\n"]
        {
            assert_eq!(own_page(next), "/", "{next}");
        }
    }
}
