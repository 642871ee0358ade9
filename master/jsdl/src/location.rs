//! The names and URIs of data staging. No message here repeats a URI, which may hold a password.

use percent_encoding::percent_decode_str;
use topcluster_model::staging::{Creation, Remote, Source, Target, Transfer};

use crate::error::{excerpt, quote};
use crate::notes::Notes;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadLocation {
    #[error("the name {} must be a relative path inside the job's directory", quote(.0))]
    OutsideJob(String),
    #[error("a file URI cannot name a host: write file:///PATH, with three slashes")]
    FileOnHost,
    #[error("a URL has no valid host and port; percent-encode any password")]
    NoHost,
    #[error("staging with {0}: is not supported; use file, http, https, a path or inline data")]
    Scheme(String),
}

type Outcome<T> = Result<T, BadLocation>;

pub(crate) fn name(text: &str) -> Outcome<String> {
    let parts: Vec<_> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
    if text.is_empty() || text.starts_with('/') || parts.contains(&"..") || text.contains('\0') {
        return Err(BadLocation::OutsideJob(text.into()));
    }
    Ok(if parts.is_empty() { ".".into() } else { parts.join("/") })
}

/// `login` is `USER:PASSWORD`. A login in the URI overrides it.
pub(crate) fn source(uri: &str, login: Option<&str>) -> Outcome<Source> {
    Ok(match place(uri, login)? {
        Target::Remote(remote) => Source::Remote(remote),
        Target::Submitter(path) => Source::Submitter(path, None),
    })
}

pub(crate) fn target(uri: &str, login: Option<&str>) -> Outcome<Target> {
    match place(uri, login)? {
        Target::Submitter(path) => name(&path).map(Target::Submitter),
        remote => Ok(remote),
    }
}

/// A bad location does not stop the reading. It is noted, so that a site refuses the job.
pub(crate) fn honoured<T>(outcome: Outcome<T>, line: u32, notes: &mut Notes) -> Option<T> {
    outcome.map_err(|error| notes.cannot_honour_on(line, error.to_string())).ok()
}

/// Notes a transfer that its target cannot carry out.
pub(crate) fn check(transfer: &Transfer, line: u32, notes: &mut Notes) {
    let is_put = matches!(transfer.target, Some(Target::Remote(Remote::Http { .. })));
    if is_put && transfer.creation == Creation::Append {
        notes.cannot_honour_on(line, "HTTP cannot append to a file".into());
    }
}

fn place(uri: &str, login: Option<&str>) -> Outcome<Target> {
    let uri = uri.trim();
    let is_scheme = |(scheme, _): &(&str, &str)| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let Some((scheme, rest)) = uri.split_once(':').filter(is_scheme) else { return Ok(path(uri)) };
    let scheme = scheme.to_ascii_lowercase();
    let authority = rest
        .strip_prefix("//")
        .map(|rest| rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())));
    match (scheme.as_str(), authority) {
        ("file", None) => Ok(path(&decoded(rest))),
        ("file", Some(("" | "localhost", rest))) => Ok(path(&decoded(rest))),
        ("file", Some((".", rest))) => Ok(path(&decoded(rest.trim_start_matches('/')))),
        ("file", Some(_)) => Err(BadLocation::FileOnHost),
        ("http" | "https", Some((authority, rest))) => {
            let (written, host) = authority.rsplit_once('@').unzip();
            let host = host.unwrap_or(authority);
            let port = host.rsplit(']').next().and_then(|end| end.split_once(':'));
            if host.is_empty() || port.is_some_and(|(_, port)| port.parse::<u16>().is_err()) {
                return Err(BadLocation::NoHost);
            }
            let url = format!("{scheme}://{host}{}", rest.replace(' ', "%20"));
            let login = written.map(decoded).or(login.map(Into::into));
            Ok(Target::Remote(Remote::Http { url, login }))
        }
        _ => Err(BadLocation::Scheme(excerpt(&scheme))),
    }
}

fn path(path: &str) -> Target {
    match path.starts_with('/') {
        true => Target::Remote(Remote::File(path.into())),
        false => Target::Submitter(path.into()),
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}
