//! What can be wrong with a template, and where.

use std::fmt;
use std::sync::Arc;

/// A document, and how the root document came to use it.
#[derive(Debug)]
pub(crate) struct Origin {
    /// Its place in the bundle.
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
        let distance =
            |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        let nearest = known.iter().map(|other| (distance(other), other)).min();
        let hint = match nearest {
            None => String::new(),
            Some((distance, other))
                if distance <= (name.len() / 3).max(2) || known.len() > LISTED =>
            {
                format!("; did you mean `{other}`?")
            }
            Some(_) => format!("; known: {}", known.join(", ")),
        };
        Self::Unknown { what: what.into(), name, hint }
    }

    /// `stack` holds `again` somewhere; the cycle starts there.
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
