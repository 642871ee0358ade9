//! Why a model, a site or a request cannot be used.

use topcluster_xml::{Element, XmlError, XmlErrorKind};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Displays the cause alone: the caller knows the file's name and adds the line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    /// This is 0 if the error belongs to no line.
    pub line: u32,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Xml(XmlErrorKind),
    #[error("{0}")]
    Toml(String),
    #[error("the root element is <{0}>, but a model's is <metapl>")]
    NotAModel(String),
    #[error("this release reads version 1 of the format, not {0}")]
    Version(String),
    #[error("there is no {kind} `{name}`{hint}")]
    Unknown { kind: &'static str, name: String, hint: String },
    #[error("<{element}> needs the attribute `{attribute}`")]
    Missing { element: String, attribute: String },
    #[error("<{element}> {rule}")]
    Misplaced { element: String, rule: &'static str },
    #[error("`{0}` cannot be a name: use letters, digits and _, and start with a letter")]
    BadName(String),
    #[error("`{0}` is already defined")]
    Redefined(String),
    #[error("`{0}` is named twice")]
    NamedTwice(String),
    #[error("`{0}` cannot be changed; only a variable made by <let> can")]
    Constant(String),
    #[error("`{0}` is not known yet when this is worked out")]
    TooEarly(String),
    #[error("in {attribute}=\"{text}\": {problem}")]
    Expression { attribute: String, text: String, problem: SyntaxError },
    #[error("{what} must be {expected}, not {value}")]
    Value { what: String, expected: String, value: f64 },
    #[error("{what} is over the limit of {limit}")]
    Limit { what: &'static str, limit: usize },
    #[error("at size {processes}, rank {rank}: {cause}")]
    InRank { processes: u32, rank: u32, cause: Box<Cause> },
    #[error("at size {processes} the model deadlocks:{waits}")]
    Deadlock { processes: u32, waits: String },
    #[error("rank {0} never receives this message")]
    NeverReceived(u32),
    #[error("this loop never ends")]
    Endless,
    #[error("the model's <require> rules out size {0}")]
    RuledOut(u32),
    #[error("the site has no hosts")]
    NoHosts,
    #[error("no [[links]] entry joins the clusters `{0}` and `{1}`")]
    Unlinked(String, String),
    #[error("{0}")]
    NothingFits(String),
    #[error("there are no runs to fit the model to")]
    NoRuns,
    #[error("the time budget ran out before a simulation had finished")]
    OutOfTime,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    #[error("an expression may have at most {0} characters")]
    TooLong(usize),
    #[error("it is nested more than {0} deep")]
    TooDeep(u32),
    #[error("write == to compare")]
    SingleEquals,
    #[error("a comma only separates arguments; write numbers as 1500 or 1.5")]
    StrayComma,
    #[error("an operator is missing before `{0}`")]
    MissingOperator(String),
    #[error("a value is missing at the end")]
    MissingValue,
    #[error("`{0}` is neither a name nor a number such as 1500 or 1.5e-3")]
    BadToken(String),
    #[error("a ( is not closed")]
    Unclosed,
    #[error("`{function}` takes {count}")]
    Arguments { function: String, count: &'static str },
    #[error(transparent)]
    Name(#[from] Box<Cause>),
}

impl Cause {
    pub(crate) fn at(self, line: u32) -> Error {
        Error { line, cause: self }
    }

    pub(crate) fn at_element(self, element: &Element) -> Error {
        self.at(element.position.line)
    }

    pub(crate) fn value(what: impl Into<String>, expected: impl Into<String>, value: f64) -> Self {
        Self::Value { what: what.into(), expected: expected.into(), value }
    }

    pub(crate) fn limit(what: &'static str, limit: usize) -> Self {
        Self::Limit { what, limit }
    }

    pub(crate) fn unknown<'a>(
        kind: &'static str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let nearest = topcluster_spelling::nearest(name, known);
        let hint = nearest.map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
        Self::Unknown { kind, name: name.into(), hint }
    }
}

impl From<XmlError> for Error {
    fn from(error: XmlError) -> Self {
        Cause::Xml(error.kind).at(error.position.line)
    }
}
