//! Signing in: the browser keeps a token in a cookie that scripts cannot read.

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::SET_COOKIE;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use maud::html;
use serde::Deserialize;
use topcluster_api::Problem;

use super::frame::{page, trouble};
use crate::api::Peer;
use crate::api::authentication::SESSION_COOKIE;
use crate::api::caller::Caller;
use crate::master::Master;

const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
}

pub(super) async fn form() -> Html<String> {
    render(None)
}

pub(super) async fn sign_in(
    State(master): State<Master>,
    Extension(peer): Extension<Peer>,
    Form(form): Form<SignIn>,
) -> Response {
    let token = form.token.trim();
    match Caller::of_token(&master, token, matches!(peer, Peer::Tunnel(_))).await {
        Ok(_) => {
            ([(SET_COOKIE, format!("{SESSION_COOKIE}{token}; {ATTRIBUTES}"))], Redirect::to("/"))
                .into_response()
        }
        Err(error) => {
            (StatusCode::FORBIDDEN, render(Some(Problem::at(0, error.to_string())))).into_response()
        }
    }
}

pub(super) async fn sign_out() -> impl IntoResponse {
    ([(SET_COOKIE, format!("{SESSION_COOKIE}; Max-Age=0; {ATTRIBUTES}"))], Redirect::to("/sign-in"))
}

fn render(problem: Option<Problem>) -> Html<String> {
    let body = html! {
        form.card.narrow method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(problem) = problem { (trouble(&problem)) }
            label { "Token" input type="password" name="token" required autofocus; }
            p.hint { "An admin makes one with " code { "topcluster token create" } ". For a tunnel, " code { "topcluster dashboard" } " prints yours." }
            button { "Sign in" }
        }
    };
    page(None, "Sign in", &body)
}
