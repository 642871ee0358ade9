//! A square matrix with names above its columns, before its rows, both or neither.

use rustc_hash::{FxHashMap, FxHashSet};

use super::error::{Cause, ReadError};
use super::table::{Row, Table};
use crate::latencies::Latencies;
use crate::network::Network;

const SQUARE: &str = ", one for each row of a square matrix";
const SUMMARIES: [&str; 8] =
    ["total", "totals", "grandtotal", "sum", "mean", "average", "avg", "median"];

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
    if let Some(error) = header.filter(|_| has_names).and_then(|header| odd_name(header, rows)) {
        return Err(error);
    }
    if let Some(row) = rows.iter().find(|row| has_names && row.heading(&SUMMARIES) == Some(0)) {
        return Err(Cause::Summary(row.cell(0).into()).at(row.line, 0));
    }
    // If most rows share a wrong width, blame the matrix's shape and not one row.
    let width = rows[size / 2].width();
    if most_rows(&|row| row.width() == width && row.expect_width(skip, size, SQUARE).is_err()) {
        let columns = width - skip;
        let cause = Cause::NotSquare { rows: size, columns };
        return Err(match rows.get(columns) {
            Some(surplus) => cause.at(surplus.line, None),
            None => cause.at(rows[0].line, skip + size),
        });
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

/// Finds a row without a matching column or the reverse, where the other names match.
fn odd_name(header: &Row, rows: &[Row]) -> Option<ReadError> {
    let of_rows: FxHashSet<_> = rows.iter().map(|row| row.cell(0).to_lowercase()).collect();
    let is_row = |cell: &usize| of_rows.contains(&header.cell(*cell).to_lowercase());
    let mut columns = usize::from(!is_row(&0))..header.width();
    if columns.len() == rows.len() || !columns.clone().any(|cell| is_row(&cell)) {
        return None;
    }
    let of_columns: FxHashSet<_> = header.cells().map(str::to_lowercase).collect();
    if let Some(row) = rows.iter().find(|row| !of_columns.contains(&row.cell(0).to_lowercase())) {
        return Some(Cause::NoColumn(row.cell(0).into()).at(row.line, 0));
    }
    let odd = columns.find(|cell| !is_row(cell))?;
    Some(Cause::NoRow(header.cell(odd).into()).at(header.line, odd))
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
    let mut seen = FxHashSet::default();
    let name = |(row, cell): (&'a Row, usize)| match row.cell(cell) {
        "" => Err(Cause::Unnamed.at(row.line, cell)),
        name if !seen.insert(name) => Err(Cause::Repeated(name.into()).at(row.line, cell)),
        name => Ok(name.to_owned()),
    };
    cells.map(name).collect()
}
