//! A browser sends its cookie, or uses a tunnel to the socket, for whichever page asks.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;

use super::ApiError;
use super::connections::Peer;

pub(super) async fn refuse(request: Request, next: Next) -> Result<Response, ApiError> {
    let headers = request.headers();
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST).unwrap_or_default();
    if !request.method().is_safe() && header(ORIGIN).is_some_and(|origin| !is_own(origin, host)) {
        return Err(ApiError::Forbidden("a page of another site may change nothing here"));
    }
    if matches!(request.extensions().get(), Some(Peer::Local(_))) && is_forwarded(host) {
        return Err(ApiError::Forbidden(
            "on the socket, address the master as `localhost`, with no port. A tunnel to it lends your \
             rights to everyone who can reach its other end: close it, and run `topcluster dashboard`",
        ));
    }
    Ok(next.run(request).await)
}

fn is_own(origin: &str, host: &str) -> bool {
    origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
}

/// A port shows a tunnel, and whoever owns a public name can point it at a tunnel's end.
fn is_forwarded(host: &str) -> bool {
    let is_public = |name: &str| name.contains('.') && name.parse::<IpAddr>().is_err();
    host.parse::<Authority>().is_ok_and(|it| it.port().is_some() || is_public(it.host()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_host_and_port_are_our_own() {
        let origins =
            ["https://front:7410", "https://front", "https://front:7410.example.org", "null"];
        assert_eq!(origins.map(|origin| is_own(origin, "front:7410")), [true, false, false, false]);
    }

    #[test]
    fn a_port_or_a_public_name_shows_a_tunnel() {
        let hosts = ["example.org", "localhost:8080", "localhost", "127.0.0.1", "[::1]"];
        assert_eq!(hosts.map(is_forwarded), [true, true, false, false, false]);
    }
}
