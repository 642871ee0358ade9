//! A square matrix with names above its columns, before its rows, both or neither.

use rustc_hash::FxHashMap;

use super::table::{Row, Table};
use super::{Cause, Network, ReadError};
use crate::Latencies;

const SQUARE: &str = ", one for each row of a square matrix";

pub(super) fn read(table: &Table) -> Result<Network, ReadError> {
    let header = has_header(table).then(|| &table.rows[0]);
    let rows = &table.rows[usize::from(header.is_some())..];
    let size = rows.len();
    let most_rows =
        |test: &dyn Fn(&Row) -> bool| 2 * rows.iter().filter(|row| test(row)).count() > size;
    let has_names = most_rows(&|row| !table.is_value(row.cell(0)))
        || header.is_some_and(|header| repeats_first_column(header, rows));
    let skip = usize::from(has_names);
    if size == 0 {
        return Err(Cause::Empty.at(table.rows[0].line, None));
    }
    rows.iter().try_for_each(|row| row.expect_width(skip, size, SQUARE))?;

    let row_names = has_names.then(|| names(rows.iter().map(|row| (row, 0)))).transpose()?;
    let column_names = header.map(|header| {
        let corner =
            usize::from(has_names && (header.width() != size || header.cell(0).is_empty()));
        header.expect_width(corner, size, SQUARE)?;
        names((corner..corner + size).map(|cell| (header, cell)))
    });
    let column_names = column_names.transpose()?;
    // Columns may be in another order than rows.
    let mut node_of_column: Vec<_> = (0..size).collect();
    // A header in capitals still names the rows, if it keeps their order.
    if let (Some(row_names), Some(column_names)) = (&row_names, &column_names)
        && !row_names.iter().zip(column_names).all(|(row, column)| row.eq_ignore_ascii_case(column))
    {
        let columns: FxHashMap<_, usize> = column_names.iter().zip(0..).collect();
        for (node, name) in row_names.iter().enumerate() {
            let missing = || Cause::NoColumn(name.clone()).at(rows[node].line, 0);
            node_of_column[*columns.get(name).ok_or_else(missing)?] = node;
        }
    }
    let labels = row_names.or(column_names);
    let name =
        |node: usize| labels.as_ref().map_or(node.to_string(), |it| format!("{:?}", it[node]));

    let mut samples = Vec::new();
    for (from, row) in rows.iter().enumerate() {
        for (column, &to) in node_of_column.iter().enumerate() {
            let place = || match labels {
                Some(_) => format!("row {}, column {}", name(from), name(to)),
                None => format!("row {}, column {}", from + 1, to + 1),
            };
            let latency = table.value(row, skip + column, place)?;
            samples.extend(latency.filter(|&it| it > 0.0).map(|latency| (from, to, latency)));
        }
    }
    Ok(Network { labels, latencies: Latencies::new(size, samples) })
}

fn has_header(table: &Table) -> bool {
    let (first, rest) = (&table.rows[0], &table.rows[1..]);
    let words = first.cells().skip(1).filter(|cell| !table.is_value(cell)).count();
    // One word among numbers is a mistake, unless the diagonal's first cell is a word too.
    let corner = first.cell(0);
    let is_corner = corner.is_empty() || !table.is_value(corner);
    if 2 * words >= first.width().max(1) - usize::from(is_corner) && words > 0 {
        return true;
    }
    // Names may be numbers. A symmetric matrix with a blank diagonal also repeats its first row in
    // its first column, but does not count up there.
    let numbers: Vec<_> =
        first.cells().skip(1).map_while(|cell| cell.parse::<u64>().ok()).collect();
    let counts_up =
        numbers.len() > 1 && numbers.windows(2).all(|it| it[0].checked_add(1) == Some(it[1]));
    let has_diagonal = rest.first().is_some_and(|row| !row.cell(1).is_empty());
    is_corner
        && repeats_first_column(first, rest)
        && (!corner.is_empty() || has_diagonal || counts_up)
}

fn repeats_first_column(header: &Row, rows: &[Row]) -> bool {
    !rows.is_empty() && rows.iter().zip(1..).all(|(row, cell)| row.cell(0) == header.cell(cell))
}

fn names<'a>(cells: impl Iterator<Item = (&'a Row, usize)>) -> Result<Vec<String>, ReadError> {
    let mut seen = rustc_hash::FxHashSet::default();
    let name = |(row, cell): (&'a Row, usize)| match row.cell(cell) {
        "" => Err(Cause::Unnamed.at(row.line, cell)),
        name if !seen.insert(name) => Err(Cause::Repeated(name.into()).at(row.line, cell)),
        name => Ok(name.to_owned()),
    };
    cells.map(name).collect()
}
