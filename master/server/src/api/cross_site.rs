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
    if matches!(request.extensions().get(), Some(Peer::Local(_))) && could_be_rebound(host) {
        return Err(ApiError::Forbidden("on the socket, address the master as `localhost`"));
    }
    Ok(next.run(request).await)
}

fn is_own(origin: &str, host: &str) -> bool {
    origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
}

/// Whoever owns a public name can point it at a user's loopback. Under TLS the certificate rules
/// that out.
fn could_be_rebound(host: &str) -> bool {
    let is_public = |name: &str| name.contains('.') && name.parse::<IpAddr>().is_err();
    host.parse::<Authority>().is_ok_and(|authority| is_public(authority.host()))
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
    fn a_public_name_could_be_rebound() {
        let hosts = ["example.org:8080", "localhost:8080", "127.0.0.1", "[::1]:80"];
        assert_eq!(hosts.map(could_be_rebound), [true, false, false, false]);
    }
}
