//! What every page has: the navigation, the places for messages, and the headers.

use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::response::{Html, Response};
use maud::{DOCTYPE, Markup, html};

use super::controls::{CONFIRM, dialog};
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
    let header = html! {
        @if let Some(caller) = caller {
            form #account.account method="post" action="/sign-out" data-live {
                (caller.name) @if caller.is_admin { " (admin)" }
                @if caller.has_session { " " button.quiet { "Sign out" } }
            }
        }
        nav {
            @for (path, name) in SECTIONS {
                a href=(path) aria-current=[(name == title).then_some("page")] { (name) }
            }
        }
    };
    document(title, &header, body)
}

/// `header` is what follows the product's name.
pub(super) fn document(title: &str, header: &Markup, body: &Markup) -> Html<String> {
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
                script type="module" src="/actions.js" {}
            }
            body {
                header { a.brand href="/" { "TopCluster" } (header) }
                main {
                    .messages {
                        noscript { p.warning { "The buttons and the logs need JavaScript." } }
                        p #lost.warning role="alert" hidden {}
                        p #answer.warning role="alert" hidden {}
                    }
                    (body)
                }
                (dialog(CONFIRM, &html! {}))
            }
        }
    };
    Html(page.into_string())
}

/// Adds the headers that confine a browser.
pub(super) async fn confine(mut response: Response) -> Response {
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
