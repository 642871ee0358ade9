//! Why an image could not be converted. No message holds a credential or a URL's query.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use reqwest::StatusCode;
use topcluster_fetch::HttpError;
use topcluster_model::ImageSource;

#[derive(Debug, thiserror::Error)]
#[error("{image}: {cause}")]
pub struct ConvertError {
    image: String,
    cause: Box<Cause>,
}

impl ConvertError {
    pub(crate) fn new(image: &ImageSource, cause: Cause) -> Self {
        Self { image: image.to_string(), cause: Box::new(cause) }
    }

    /// Whether another try, later or on another host, can succeed.
    pub fn may_pass(&self) -> bool {
        self.cause.may_pass()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("cannot read the file: {0}")]
    File(io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("the file is neither a tar archive nor a SIF file")]
    UnknownFile,
    #[error(
        "the archive has neither index.json nor manifest.json, so it holds no image. \
         Make it with `docker save` or `podman save`, not with `export`"
    )]
    NoIndex,
    #[error("the archive lacks {0:?}")]
    Missing(String),
    #[error("the archive has several images; add `:NAME` to choose one of {0}")]
    SeveralImages(String),
    #[error("the archive has no image named {name:?}; it has {has}")]
    NoSuchName { name: String, has: String },
    #[error("the file has changed since the job was submitted")]
    Changed,
    #[error("the data is truncated")]
    Truncated,
    #[error("the data is damaged: {0}")]
    Damaged(String),
    #[error("{what} is not valid: {cause}")]
    Json { what: &'static str, cause: serde_json::Error },
    #[error("the data is corrupt: its digest should be {expected} and is {found}")]
    Digest { expected: String, found: String },
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("the image is for {0}, and only linux/amd64 can run")]
    Platform(String),
    #[error("the image is larger than the limit of {}", size(*.0))]
    TooLarge(u64),
    #[error("the image exceeds the limit of {most} {what}")]
    Limit { most: usize, what: &'static str },
    #[error("{path:?} {problem}")]
    Entry { path: String, problem: Problem },
    #[error("layer {number}: {cause}")]
    Layer { number: usize, cause: Box<Self> },
    #[error("cannot write the disk: {0}")]
    Disk(io::Error),

    #[error("cannot reach {host}: {cause}")]
    Network { host: String, cause: HttpError },
    #[error("the download broke off")]
    BrokenOff,
    #[error(
        "the certificate of {host} is not trusted: {cause}. Put its authority into \
         ~/.config/containers/certs.d/{host}/ca.crt, or name it in SSL_CERT_FILE"
    )]
    Certificate { host: String, cause: HttpError },
    #[error(
        "{0} speaks plain HTTP. To allow that, set APPTAINER_NO_HTTPS=true, or give it \
         `insecure = true` in ~/.config/containers/registries.conf"
    )]
    PlainHttp(String),
    #[error(
        "the registry refused access ({status}) {login}. Check the image's name, and log in with \
         `apptainer registry login`, `podman login` or `docker login`. Log-ins are read from {places}"
    )]
    Denied { status: StatusCode, login: String, places: String },
    #[error("the registry does not have it (404 Not Found). Check the name and the tag")]
    NotFound,
    #[error(
        "the registry limits the rate of pulls (429 Too Many Requests). Try later, or log in to it, \
         which often raises the limit"
    )]
    RateLimit,
    #[error("the registry answered {0}")]
    Status(StatusCode),
    #[error("the registry {0}")]
    Protocol(&'static str),
    #[error("{0} is not the URL of a proxy")]
    Proxy(&'static str),
    #[error("cannot use {}: {problem}", file.display())]
    Settings { file: PathBuf, problem: String },
    #[error("cannot set up HTTP: {0}")]
    Client(#[from] HttpError),
    #[error("cannot start the HTTP client: {0}")]
    Runtime(io::Error),
}

/// What is wrong with an entry of a layer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("escapes from the image's root")]
    Escapes,
    #[error("is a hard link to {0:?}, which escapes from the image's root")]
    LinkEscapes(String),
    #[error("is a hard link to {0:?}, which is missing or a directory")]
    LinkTarget(String),
    #[error("has a name or target that Linux does not allow")]
    Name,
    #[error("lies under something that is not a directory")]
    Parent,
    #[error("lies behind a loop of symbolic links")]
    Loop,
    #[error("is the root, and must be a directory")]
    Root,
    #[error("has an extended attribute that is too long")]
    Xattr,
    #[error("has an owner or a device number that is too large")]
    Number,
    #[error("has the unknown type {0:?}")]
    Type(char),
}

impl Problem {
    pub(crate) fn at(self, path: &[u8]) -> Cause {
        Cause::Entry { path: shown(path), problem: self }
    }
}

impl Cause {
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::Network { .. } | Self::BrokenOff | Self::RateLimit => true,
            Self::Disk(_) | Self::Runtime(_) => true,
            Self::Status(status) => matches!(status.as_u16(), 408 | 500..),
            Self::Layer { cause, .. } => cause.may_pass(),
            _ => false,
        }
    }

    pub(crate) fn damaged(what: &str) -> Self {
        Self::Damaged(what.into())
    }
}

/// Sources pass their causes up through the decompressors, so any other error is about the data.
impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(cause) => cause,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Self::Truncated,
            Err(error) => Self::Damaged(error.to_string()),
        }
    }
}

impl From<Cause> for io::Error {
    fn from(cause: Cause) -> Self {
        Self::other(cause)
    }
}

/// A stranger's text, cut and cleaned for a message.
pub(crate) fn shown(text: &[u8]) -> String {
    String::from_utf8_lossy(text)
        .chars()
        .take(400)
        .collect::<String>()
        .replace(char::is_control, "?")
}

fn size(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        30..64 => format!("{} GiB", bytes >> 30),
        20..30 => format!("{} MiB", bytes >> 20),
        _ => format!("{bytes} bytes"),
    }
}
