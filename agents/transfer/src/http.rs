//! `GET` and `PUT`. No error here repeats a URL, whose query may be a credential.

use std::io::{self, ErrorKind};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use topcluster_model::staging::{Creation, FileKind};
use ureq::http::{Response, StatusCode, header};
use ureq::tls::TlsConfig;
use ureq::{Agent, Body, RequestBuilder, SendBody};

use crate::Parcel;

/// A transfer may take any time, but not stand still for longer than this.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));
const MAX_REDIRECTS: u32 = 10;

pub(crate) fn get(url: &str, login: Option<&str>) -> io::Result<Parcel<'static>> {
    let body = successful(logged_in(agent(MAX_REDIRECTS)?.get(url), login).call())?;
    Ok(Parcel::new(FileKind::File, body.content_length(), body.into_reader()))
}

pub(crate) fn put(
    mut parcel: Parcel,
    url: &str,
    login: Option<&str>,
    creation: Creation,
) -> io::Result<()> {
    // A redirect would be followed with a GET, whose success would pass for the upload's.
    let mut request = logged_in(agent(0)?.put(url), login);
    if let Some(length) = parcel.length {
        request = request.header(header::CONTENT_LENGTH, length);
    }
    if parcel.kind == FileKind::Directory {
        request = request.header(header::CONTENT_TYPE, "application/x-tar");
    }
    if creation == Creation::DontOverwrite {
        request = request.header(header::IF_NONE_MATCH, "*");
    }
    successful(request.send(SendBody::from_reader(&mut parcel))).map(drop)
}

fn agent(max_redirects: u32) -> io::Result<Agent> {
    resolve_without_plugins();
    let config = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(topcluster_installer::authorities()?).build())
        .http_status_as_error(false)
        .max_redirects(max_redirects)
        .timeout_connect(PATIENCE)
        .timeout_per_read(PATIENCE)
        .timeout_per_write(PATIENCE)
        .user_agent(concat!("topcluster/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().new_agent())
}

/// A static program cannot load the host's NSS modules, but glibc has these two built in.
fn resolve_without_plugins() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const std::ffi::c_char,
            services: *const std::ffi::c_char,
        ) -> std::ffi::c_int;
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    if cfg!(all(target_env = "gnu", target_feature = "crt-static")) {
        ONCE.call_once(|| {
            // SAFETY: both strings are static and end in a NUL.
            unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
        });
    }
}

fn logged_in<B>(request: RequestBuilder<B>, login: Option<&str>) -> RequestBuilder<B> {
    let Some(login) = login else { return request };
    request.header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login)))
}

fn successful(response: Result<Response<Body>, ureq::Error>) -> io::Result<Body> {
    let response = response.map_err(|error| match error {
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
            io::Error::new(ErrorKind::InvalidInput, "the URL is not valid")
        }
        other => other.into_io(),
    })?;
    let status = response.status();
    let kind = match status {
        _ if status.is_success() => return Ok(response.into_body()),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => ErrorKind::Other,
        _ if status.is_server_error() => ErrorKind::Other,
        _ => ErrorKind::InvalidInput,
    };
    Err(io::Error::new(kind, format!("the server answered {status}")))
}
