//! `GET` and `PUT` of staged files.

use std::io;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, header};
use topcluster_fetch::{HttpError, blocking, parse_url, proxied_client};
use topcluster_model::staging::{Creation, FileKind};

use crate::file_stream::FileStream;

/// A transfer may take any time, but not stand still for longer than this.
const STALL_LIMIT: Duration = Duration::from_secs(120);

pub(crate) fn get(url: &str, login: Option<&str>) -> io::Result<FileStream<'static>> {
    let body = blocking::get(request(Method::GET, url, login)?, STALL_LIMIT)?;
    Ok(FileStream::new(FileKind::File, body.length, body))
}

pub(crate) fn put(
    stream: FileStream,
    url: &str,
    login: Option<&str>,
    creation: Creation,
) -> io::Result<()> {
    let mut request = request(Method::PUT, url, login)?;
    if let Some(length) = stream.length {
        request = request.header(header::CONTENT_LENGTH, length);
    }
    if stream.kind == FileKind::Directory {
        request = request.header(header::CONTENT_TYPE, "application/x-tar");
    }
    if creation == Creation::DontOverwrite {
        request = request.header(header::IF_NONE_MATCH, "*");
    }
    blocking::put(request, stream, STALL_LIMIT)
}

fn request(method: Method, url: &str, login: Option<&str>) -> Result<RequestBuilder, HttpError> {
    let mut client = proxied_client()?;
    // The timeout for reads runs from the start of a request, so it would cut a long upload short.
    if method == Method::GET {
        client = client.read_timeout(STALL_LIMIT);
    }
    let request = client.build()?.request(method, parse_url(url)?);
    Ok(match login.map(|login| login.split_once(':').unwrap_or((login, ""))) {
        Some((user, password)) => request.basic_auth(user, Some(password)),
        None => request,
    })
}
