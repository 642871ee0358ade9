//! `from,to,ms` rows, under a header that may order them otherwise and add others.

use rustc_hash::FxHashMap;

use super::error::{Cause, ReadError};
use super::table::{Row, Table};
use crate::latencies::Latencies;
use crate::network::Network;

const HEADINGS: [&[&str]; 3] = [
    &["from", "source", "src"],
    &["to", "target", "destination", "dest", "dst"],
    &["ms", "latency", "latencyms", "rtt", "rttms"],
];
const MEANINGS: [&str; 3] = ["the first node", "the second node", "the latency"];
/// How far down a header may be, below titles and notes.
const MAX_PREAMBLE: usize = 8;

/// Returns `None` if the table is not a list of samples.
pub(super) fn read(table: &Table) -> Option<Result<Network, ReadError>> {
    let mut preamble = table.rows.iter().take(MAX_PREAMBLE).enumerate();
    if let Some((index, columns)) = preamble.find_map(|(index, row)| Some((index, columns(row)?))) {
        let width = table.rows[index].width();
        return Some(samples(table, &table.rows[index + 1..], columns, width));
    }
    if let Some(error) = missing_column(table) {
        return Some(Err(error));
    }
    let is_narrow = table.rows[0].width() == 3 && table.rows.last()?.width() <= 3;
    (is_narrow && !is_small_matrix(table)).then(|| samples(table, &table.rows, [0, 1, 2], 3))
}

/// Detects a header with only two of the three columns, or rows that are only pairs of names.
fn missing_column(table: &Table) -> Option<ReadError> {
    let lacks = |row: &Row, column: usize| {
        Cause::NoHeading { what: MEANINGS[column], headings: HEADINGS[column].join(", ") }
            .at(row.line, None)
    };
    let in_header = table.rows.iter().take(MAX_PREAMBLE).find_map(|header| {
        let found = HEADINGS.map(|names| header.heading(names));
        // A matrix's nodes may have such names.
        let names_a_row = |cell: &usize| {
            table.rows.iter().any(|row| row.line > header.line && row.cell(0) == header.cell(*cell))
        };
        let is_header =
            found.iter().flatten().count() == 2 && !found.iter().flatten().all(names_a_row);
        Some(lacks(header, found.iter().position(Option::is_none).filter(|_| is_header)?))
    });
    let is_pair =
        |row: &Row| row.width() == 2 && !row.cells().take(2).any(|cell| table.is_value(cell));
    in_header.or_else(|| table.rows.iter().all(is_pair).then(|| lacks(&table.rows[0], 2)))
}

/// Tells a small matrix from a list of samples, in a table that is three cells wide.
fn is_small_matrix(table: &Table) -> bool {
    let is_value = |row: &Row, cell| table.is_value(row.cell(cell));
    let is_zero =
        |row: &Row, cell| matches!(table.value(row, cell, String::new), Ok(None | Some(0.0)));
    let names_rows = |header: &Row, next: &Row| {
        header.cell(1) == next.cell(0) && (header.cell(0).is_empty() || !is_value(header, 2))
    };
    match &table.rows[..] {
        // The header names the rows, although there are too many of them.
        [first, second, _, _, ..] if names_rows(first, second) => true,
        [first, last] => !is_value(last, 0) && is_value(last, 1) && is_value(first, 1),
        [first, second, last]
            if is_value(first, 2) && is_value(first, 0) && !first.cell(0).is_empty() =>
        {
            // Rows that start with two whole numbers name nodes, unless the diagonal is zero.
            let is_whole = |row: &Row| (0..2).all(|cell| row.cell(cell).parse::<u64>().is_ok());
            is_zero(second, 1) && is_zero(last, 2) || !table.rows.iter().all(is_whole)
        }
        [_, _, last] => is_value(last, 1),
        [first, .., last] => table.rows.len() == 4 && !is_value(first, 2) && is_value(last, 0),
        _ => false,
    }
}

fn columns(header: &Row) -> Option<[usize; 3]> {
    let [from, to, latency] = HEADINGS.map(|names| header.heading(names));
    Some([from?, to?, latency?])
}

fn samples(
    table: &Table,
    rows: &[Row],
    [from, to, latency]: [usize; 3],
    width: usize,
) -> Result<Network, ReadError> {
    let (mut labels, mut nodes, mut samples) = (Vec::new(), FxHashMap::default(), Vec::new());
    for row in rows {
        // Files that were joined end to end repeat their header.
        if !table.is_value(row.cell(latency)) && columns(row) == Some([from, to, latency]) {
            continue;
        }
        let needed = row.width().clamp(from.max(to).max(latency) + 1, width);
        row.expect_width(0, needed, " (from, to, ms)")?;
        let mut node = |cell| match row.cell(cell) {
            "" => Err(Cause::Unnamed.at(row.line, cell)),
            name => Ok(*nodes.entry(name).or_insert_with(|| {
                labels.push(name.to_owned());
                labels.len() - 1
            })),
        };
        let (a, b) = (node(from)?, node(to)?);
        let place = || format!("from {:?} to {:?}", row.cell(from), row.cell(to));
        samples.extend(table.value(row, latency, place)?.map(|latency| (a, b, latency)));
    }
    Ok(Network { latencies: Latencies::new(labels.len(), samples), labels: Some(labels) })
}
