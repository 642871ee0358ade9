//! Submitting a document that is typed or pasted.

use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::html;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use topcluster_api::Problem;

use super::frame::{page, trouble};
use crate::api::caller::Caller;
use crate::api::submit::{Terms, submit};
use crate::master::Master;

#[derive(Deserialize)]
pub(super) struct Typed {
    document: String,
    /// New with each form, so that sending one twice makes one job.
    form: Option<u64>,
}

pub(super) async fn form(caller: Caller) -> Html<String> {
    render(&caller, include_str!("../../../../../examples/jobs/hello.jsdl"), None)
}

pub(super) async fn send(
    master: State<Master>,
    caller: Caller,
    Form(typed): Form<Typed>,
) -> Response {
    // A browser sends every line break as CR LF.
    let document = typed.document.replace("\r\n", "\n");
    // A form that the user has gone back to and changed is another job.
    let key =
        typed.form.map(|form| format!("form-{form}-{}", hex::encode(Sha256::digest(&document))));
    let (terms, body) = (Terms::with_key(key), document.clone().into());
    match submit(master, caller.clone(), Query(terms), HeaderMap::new(), body).await {
        Ok((_, accepted)) if accepted.warnings.is_empty() => {
            Redirect::to(&format!("/jobs/{}", accepted.id)).into_response()
        }
        Ok((status, accepted)) => {
            let body = html! {
                h1 { a href={ "/jobs/" (accepted.id) } { "Job " (accepted.id) } " is submitted, with warnings" }
                @for warning in &accepted.warnings { (trouble(warning)) }
            };
            (status, page(Some(&caller), "Submit", &body)).into_response()
        }
        Err(error) => {
            (StatusCode::UNPROCESSABLE_ENTITY, render(&caller, &document, Some(error.into())))
                .into_response()
        }
    }
}

fn render(caller: &Caller, document: &str, problem: Option<Problem>) -> Html<String> {
    let body = html! {
        h1 { "Submit a job" }
        @if let Some(problem) = problem { (trouble(&problem)) }
        form method="post" action="/submit" {
            input type="hidden" name="form" value=(fastrand::u64(..));
            // A browser drops the first line break in a text area.
            label { "JSDL, JSON or a batch script" textarea name="document" rows="24" spellcheck="false" required { "\n" (document) } }
            button { "Submit" }
        }
    };
    page(Some(caller), "Submit", &body)
}
