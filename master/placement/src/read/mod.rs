//! Latency files: a matrix, labelled or bare, or `from,to,ms` rows. Either may have gaps.

mod error;
mod matrix;
mod samples;
mod table;

use rustc_hash::FxHashMap;

pub use error::ReadError;

use crate::network::Network;
use error::Cause;
use table::Table;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
const NODE_HEADINGS: [&str; 4] = ["node", "host", "hostname", "name"];
const TIME_HEADINGS: [&str; 6] = ["time", "times", "timems", "seconds", "ms", "benchmark"];

impl Network {
    pub fn read(text: &str) -> Result<Self, ReadError> {
        let table = Table::split(text)?;
        let network = samples::read(&table).unwrap_or_else(|| matrix::read(&table))?;
        if network.latencies.nodes() != 1 && network.latencies.pairs().next().is_none() {
            return Err(Cause::Empty.at(table.rows[0].line, None));
        }
        Ok(network)
    }

    /// Each node's time for one benchmark, from `node,time` rows, which a header may order otherwise.
    pub fn read_benchmark(&self, text: &str) -> Result<Vec<f64>, ReadError> {
        let table = Table::split(text)?;
        let all = 0..self.latencies.nodes();
        let nodes: FxHashMap<_, _> =
            all.clone().map(|node| (self.node(node).to_string(), node)).collect();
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
        let missing = |node| Cause::NoTime(self.node(node).to_string()).at(first.line, None);
        all.map(|node| times[node].ok_or_else(|| missing(node))).collect()
    }
}
