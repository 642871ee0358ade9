//! Why a latency file cannot be read.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct ReadError {
    pub line: u32,
    /// The cell's position in its row, counted from 1.
    pub column: Option<u32>,
    cause: Cause,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Cause {
    #[error("there are no latencies in it")]
    Empty,
    #[error("a quotation mark is never closed")]
    OpenQuote,
    #[error("{place}: {text:?} {fault}")]
    Value { place: String, text: String, fault: Fault },
    #[error("this row has {found} values where {expected} are expected{hint}")]
    Width { found: usize, expected: usize, hint: &'static str },
    #[error("a node's name is missing")]
    Unnamed,
    #[error("{0:?} appears twice")]
    Repeated(String),
    #[error("{0:?} is not among the matrix's columns")]
    NoColumn(String),
    #[error("the column {0:?} is not among the matrix's rows")]
    NoRow(String),
    #[error("the row {0:?} sums up others, and is no node; remove it and its column")]
    Summary(String),
    #[error("a matrix must be square, and this has {rows} rows of {columns} values")]
    NotSquare { rows: usize, columns: usize },
    #[error("there is no column for {what}; its heading is one of {headings}")]
    NoHeading { what: &'static str, headings: String },
    #[error("there is no node {0:?} among the latencies")]
    Unknown(String),
    #[error("node {0:?} has no benchmark time")]
    NoTime(String),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("is not a number")]
    NotNumber,
    #[error("is negative; leave a cell empty if it was not measured")]
    Negative,
    #[error("is too large")]
    TooLarge,
    #[error("has a comma that may be a decimal mark or not; write it like 1234.5")]
    Comma,
}

impl Cause {
    pub(super) fn at(self, line: u32, cell: impl Into<Option<usize>>) -> ReadError {
        ReadError { line, column: cell.into().map(|cell| cell as u32 + 1), cause: self }
    }
}
