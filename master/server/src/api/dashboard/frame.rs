//! What every page has: the navigation, the headers, and a few shapes.

use std::fmt::Display;
use std::time::Duration;

use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, html};
use serde::Serialize;
use topcluster_api::Problem;

use crate::api::ApiError;
use crate::api::caller::Caller;

pub(super) type Page = Result<Html<String>, ApiError>;

const SECTIONS: [(&str, &str); 8] = [
    ("/", "Overview"),
    ("/jobs", "Jobs"),
    ("/hosts", "Hosts"),
    ("/cache", "Cache"),
    ("/apps", "Applications"),
    ("/groups", "Groups"),
    ("/services", "Services"),
    ("/submit", "Submit"),
];
/// Nothing inline runs, so text that slipped through as markup would still be inert.
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub(super) fn page(caller: Option<&Caller>, title: &str, body: &Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · TopCluster" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
                script type="module" src="/live.js" {}
            }
            body {
                header {
                    a.brand href="/" { "TopCluster" }
                    @if let Some(caller) = caller {
                        nav {
                            @for (path, name) in SECTIONS {
                                a href=(path) aria-current=[(name == title).then_some("page")] { (name) }
                            }
                        }
                        form.account method="post" action="/sign-out" {
                            (caller.name) @if caller.is_admin { " (admin)" }
                            @if caller.has_session { " " button.quiet { "Sign out" } }
                        }
                    }
                }
                main {
                    p #lost role="alert" hidden { "The master does not answer, so this page may be out of date." }
                    (body)
                }
            }
        }
    };
    Html(page.into_string())
}

/// Shows failures as pages, and adds the headers that confine a browser.
pub(super) async fn finish(response: Response) -> Response {
    let status = response.status();
    let mut response = match response.extensions().get::<Problem>() {
        Some(_) if status == StatusCode::UNAUTHORIZED => Redirect::to("/sign-in").into_response(),
        Some(problem) => {
            let title = status.canonical_reason().unwrap_or_default();
            let body = html! { h1 { (title) } (trouble(problem)) };
            (status, page(None, title, &body)).into_response()
        }
        None => response,
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub(super) fn trouble(problem: &Problem) -> Markup {
    html! { p.trouble role="alert" { @if let Some(line) = problem.line { "Line " (line) ": " } (problem.message) } }
}

/// A heading that begins with `#` is of a column of numbers.
pub(super) fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item = Markup>,
    if_empty: &str,
) -> Markup {
    let rows = Vec::from_iter(rows);
    html! {
        @if rows.is_empty() { p.empty { (if_empty) } } @else {
            .scroll { table {
                thead { tr { @for heading in headings {
                    th.number[heading.starts_with('#')] { (heading.trim_start_matches('#')) }
                } } }
                tbody { @for row in rows { tr { (row) } } }
            } }
        }
    }
}

pub(super) fn tile(label: &str, value: impl Display, note: impl Display) -> Markup {
    html! { .tile { span { (label) } strong { (value) } small { (note) } } }
}

/// The word that a variant has in JSON.
pub(super) fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|word| Some(word.as_str()?.to_owned()))
        .unwrap_or_default()
}

pub(super) fn badge(variant: impl Serialize) -> Markup {
    let word = word(variant);
    html! { span.badge.(word) { (word.replace('_', " ")) } }
}

/// With two units at most.
pub(super) fn duration(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{seconds:.*} s", if seconds < 10.0 { 2 } else { 0 });
    }
    let text = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
