//! Why a document is refused.

use topcluster_xml::{Element, XmlError, XmlErrorKind};

/// Displays the cause alone: the caller knows the file's name and adds the position.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct ReadError {
    pub line: u32,
    pub column: u32,
    pub cause: Cause,
}

pub(crate) type Result<T, E = ReadError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Xml(XmlErrorKind),
    #[error("the root element is <{0}>; a JSDL document has <JobDefinition> at its root")]
    NotAJob(String),
    #[error("the namespace {0} is not JSDL's, which is http://schemas.ggf.org/jsdl/2005/11/jsdl")]
    ForeignNamespace(String),
    #[error(
        "there is nothing to run: the job has neither an <Executable> nor an <ApplicationName>"
    )]
    NothingToRun,
    #[error("<{parent}> needs {needed}")]
    Missing { parent: String, needed: &'static str },
    #[error("{what} is given twice, first on line {first_line}")]
    Repeated { what: String, first_line: u32 },
    #[error("<{element}> has {found} where it needs {expected}")]
    Invalid { element: String, found: String, expected: &'static str },
    #[error("{what} is over the limit of {limit}")]
    OverLimit { what: String, limit: u64 },
    #[error("<{0}> allows no positive whole number")]
    EmptyRange(String),
    #[error("{0} contradict each other: no job with the same share on every node meets them all")]
    Contradiction(String),
    #[error("<Match> is not understood from {0} on; it takes a path, or substring(path, from, n)")]
    MatchSyntax(String),
    #[error("<Match> selects nothing in the job: {0}")]
    MatchesNothing(String),
    #[error("<Match> selects <{0}>, which holds elements; only text and attributes can be swept")]
    MatchesStructure(String),
    #[error("this <Match> and the one on line {0} replace the same text")]
    MatchesOverlap(u32),
    #[error("the assignments of one <Sweep> advance together, but have {0} and {1} values")]
    UnevenAssignments(u64, u64),
    #[error("the loop has no values: check its start, end, step and exceptions")]
    EmptyLoop,
    #[error(
        "this is not a job: a JSDL document begins with <, a batch script with #! and JSON with {{"
    )]
    UnknownForm,
    #[error("the document is empty")]
    Empty,
    #[error("{option} has {found} where it needs {expected}")]
    BadOption { option: String, found: String, expected: &'static str },
    /// A stray element, bad JSON, a malformed directive, or settings that cannot be combined.
    #[error("{0}")]
    Unusable(String),
    #[error("there is no job {index}: the document has {count}, counted from 0")]
    NoSuchJob { index: u64, count: u64 },
}

impl Cause {
    pub(crate) fn at(self, element: &Element) -> ReadError {
        ReadError { line: element.position.line, column: element.position.column, cause: self }
    }

    pub(crate) fn on_line(self, line: u32) -> ReadError {
        ReadError { line, column: line.min(1), cause: self }
    }
}

impl From<XmlError> for ReadError {
    fn from(XmlError { position, kind }: XmlError) -> Self {
        Self { line: position.line, column: position.column, cause: Cause::Xml(kind) }
    }
}

impl ReadError {
    pub(crate) fn missing(parent: &Element, needed: &'static str) -> Self {
        Cause::Missing { parent: parent.name.clone(), needed }.at(parent)
    }

    pub(crate) fn invalid(element: &Element, found: &str, expected: &'static str) -> Self {
        Cause::Invalid { element: element.name.clone(), found: quote(found), expected }.at(element)
    }

    pub(crate) fn bad_option(line: u32, option: &str, found: &str, expected: &'static str) -> Self {
        Cause::BadOption { option: excerpt(option), found: quote(found), expected }.on_line(line)
    }

    pub(crate) fn unusable(line: u32, sentence: impl Into<String>) -> Self {
        Cause::Unusable(sentence.into()).on_line(line)
    }

    pub(crate) fn over_limit(element: &Element, what: &str, limit: u64) -> Self {
        Cause::OverLimit { what: what.to_owned(), limit }.at(element)
    }

    pub(crate) fn repeated(what: String, first: &Element, second: &Element) -> Self {
        Cause::Repeated { what, first_line: first.position.line }.at(second)
    }
}

pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// An excerpt in quotes, on one line and with nothing that a terminal would act on.
pub(crate) fn quote(text: &str) -> String {
    format!("{:?}", excerpt(text))
}
