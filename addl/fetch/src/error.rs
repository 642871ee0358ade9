//! Why a request failed. No message repeats a URL, whose query may be a credential.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use reqwest::StatusCode;
use rustls::pki_types::pem;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("the URL is not valid")]
    BadUrl,
    #[error("{}: {cause}", file.display())]
    Authorities { file: PathBuf, cause: pem::Error },
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("{}", root_cause(.0))]
    Transport(reqwest::Error),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the server redirected too many times")]
    TooManyRedirects,
    #[error("the server answered before it had the whole upload")]
    EarlyAnswer,
    #[error("timed out waiting for the server")]
    TimedOut,
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(error.without_url())
    }
}

/// The kind tells callers whether another try can succeed.
impl From<HttpError> for io::Error {
    fn from(error: HttpError) -> Self {
        let kind = match &error {
            HttpError::Transport(error) if !error.is_builder() => {
                let system = causes(error).filter_map(|cause| cause.downcast_ref::<Self>()).last();
                system.map_or(ErrorKind::ConnectionAborted, Self::kind)
            }
            HttpError::Status(status) if matches!(status.as_u16(), 408 | 429 | 500..) => {
                ErrorKind::ResourceBusy
            }
            HttpError::EarlyAnswer => ErrorKind::ConnectionAborted,
            HttpError::TimedOut => ErrorKind::TimedOut,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

/// The innermost error, such as "Connection refused". The outer ones only say that a request failed.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The `source` of an `io::Error` skips the error that it wraps.
    std::iter::successors(Some(error), |error| {
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as _),
            None => (*error).source(),
        }
    })
}
