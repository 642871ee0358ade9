//! What can be wrong with a template, and where.

use std::fmt;
use std::sync::Arc;

/// A document, and how the root document came to use it.
#[derive(Debug)]
pub(crate) struct Origin {
    /// The document's index in the bundle.
    pub index: usize,
    pub file: String,
    pub via: Option<(&'static str, At)>,
}

/// A place in a document. Line 0 stands for the whole file.
#[derive(Clone, Debug)]
pub(crate) struct At {
    pub origin: Arc<Origin>,
    pub line: u32,
    pub column: u32,
}

impl At {
    pub(crate) fn file(file: &str) -> Self {
        let origin = Arc::new(Origin { index: 0, file: file.to_owned(), via: None });
        Self { origin, line: 0, column: 0 }
    }

    pub(crate) fn error(&self, cause: Cause) -> Error {
        Error { at: self.clone(), cause: Box::new(cause) }
    }

    pub(crate) fn invalid(&self, message: impl Into<String>) -> Error {
        self.error(Cause::Invalid(message.into()))
    }

    pub(crate) fn too_many(&self, what: &'static str, limit: usize) -> Error {
        self.error(Cause::TooMany { what, limit })
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        (self.origin.index, self.line, self.column)
            == (other.origin.index, other.line, other.column)
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.origin.file),
            line => write!(f, "{}:{line}:{}", self.origin.file, self.column),
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("cannot read {path}: {reason}")]
    Unreadable { path: String, reason: String },
    #[error("{0}")]
    Invalid(String),
    #[error(
        "`{0}` is not a location; write first, others, all, ranks such as 1-3, a node's name, or \
         names such as vnode[2-5]"
    )]
    BadLocation(String),
    #[error("the location is empty")]
    EmptyLocation,
    #[error("cannot read the requirement `{0}`; write e.g. `mpich >= 3, zlib`")]
    BadRequirement(String),
    #[error("unknown {what} `{name}`{hint}")]
    Unknown { what: String, name: String, hint: String },
    #[error("{what} form a cycle: {}", .path.join(" -> "))]
    Cycle { what: &'static str, path: Vec<String> },
    #[error("more than {limit} {what}")]
    TooMany { what: &'static str, limit: usize },
    #[error("bad checksum: the sha256 of {path} is {found}, not {expected}")]
    Checksum { path: String, expected: String, found: String },
    #[error("${{{property}}} comes from outside the template, and {place} it could become code")]
    Unsafe { property: String, place: &'static str },
    #[error("not supported on {platform}: {reason}")]
    Unsupported { platform: String, reason: String },
}

impl Cause {
    /// Names the nearest of `known`, or lists them if none is near.
    pub(crate) fn unknown<'a>(
        what: impl Into<String>,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        const LISTED: usize = 24;
        let name: String = name.chars().take(100).collect();
        let known: Vec<&str> = known.into_iter().collect();
        let hint = match topcluster_spelling::nearest(&name, known.iter().copied()) {
            Some(other) => format!("; did you mean `{other}`?"),
            None if known.is_empty() || known.len() > LISTED => String::new(),
            None => format!("; known: {}", known.join(", ")),
        };
        Self::Unknown { what: what.into(), name, hint }
    }

    pub(crate) fn unsafe_value(property: &str, place: &'static str) -> Self {
        Self::Unsafe { property: property.to_owned(), place }
    }

    /// Reports the cycle that starts where `again` first occurs in `stack`.
    pub(crate) fn cycle<'a>(
        what: &'static str,
        stack: impl IntoIterator<Item = &'a str>,
        again: &'a str,
    ) -> Self {
        let path = stack.into_iter().skip_while(|name| *name != again).chain([again]);
        Self::Cycle { what, path: path.map(str::to_owned).collect() }
    }
}

/// Displays as `file:line:column: cause`, followed by the chain of imports.
#[derive(Clone, Debug)]
pub struct Error {
    at: At,
    cause: Box<Cause>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.at, self.cause)?;
        let mut origin = &self.at.origin;
        while let Some((verb, at)) = &origin.via {
            write!(f, "\n  {verb} at {at}")?;
            origin = &at.origin;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
