//! Latency files: a matrix, labelled or bare, or `from,to,ms` rows. Either may have gaps.

mod matrix;
mod samples;
mod table;

use rustc_hash::FxHashMap;

use crate::{Latencies, Node};
use table::Table;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
const NODE_HEADINGS: [&str; 4] = ["node", "host", "hostname", "name"];
const TIME_HEADINGS: [&str; 6] = ["time", "times", "timems", "seconds", "ms", "benchmark"];

#[derive(Debug)]
pub struct Network {
    /// Absent for a bare matrix.
    pub labels: Option<Vec<String>>,
    pub latencies: Latencies,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct ReadError {
    pub line: u32,
    /// Counted in cells from 1.
    pub column: Option<u32>,
    cause: Cause,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Cause {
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
enum Fault {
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
    fn at(self, line: u32, cell: impl Into<Option<usize>>) -> ReadError {
        ReadError { line, column: cell.into().map(|cell| cell as u32 + 1), cause: self }
    }
}

impl Network {
    pub fn read(text: &str) -> Result<Self, ReadError> {
        let table = Table::split(text)?;
        let network = samples::read(&table).unwrap_or_else(|| matrix::read(&table))?;
        if network.latencies.nodes() != 1 && network.latencies.pairs().next().is_none() {
            return Err(Cause::Empty.at(table.rows[0].line, None));
        }
        Ok(network)
    }

    pub fn node(&self, node: usize) -> Node {
        self.labels.as_ref().map_or(Node::Row(node), |labels| Node::Label(labels[node].clone()))
    }

    pub(crate) fn name(&self, node: usize) -> String {
        self.node(node).to_string()
    }

    /// Each node's time for one benchmark, from `node,time` rows, which a header may order otherwise.
    pub fn read_benchmark(&self, text: &str) -> Result<Vec<f64>, ReadError> {
        let table = Table::split(text)?;
        let all = 0..self.latencies.nodes();
        let nodes: FxHashMap<_, _> = all.clone().map(|node| (self.name(node), node)).collect();
        let first = &table.rows[0];
        let headed = first.heading(&NODE_HEADINGS).zip(first.heading(&TIME_HEADINGS));
        let has_header = headed.is_some()
            || !nodes.contains_key(first.cell(0)) && !table.is_value(first.cell(1));
        let (names, values) = headed.unwrap_or((0, 1));
        let width = if headed.is_some() { first.width() } else { 2 };
        let mut times = vec![None; all.len()];
        for row in &table.rows[usize::from(has_header)..] {
            let name = row.cell(names);
            row.expect_width(0, row.width().clamp(names.max(values) + 1, width), " (node, time)")?;
            let &node =
                nodes.get(name).ok_or_else(|| Cause::Unknown(name.into()).at(row.line, names))?;
            let time = table.value(row, values, || format!("node {name:?}"))?;
            if std::mem::replace(&mut times[node], time).is_some() {
                return Err(Cause::Repeated(name.into()).at(row.line, names));
            }
        }
        let missing = |node| Cause::NoTime(self.name(node)).at(first.line, None);
        all.map(|node| times[node].ok_or_else(|| missing(node))).collect()
    }
}
