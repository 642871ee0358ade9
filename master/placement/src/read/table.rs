//! Text as rows of cells, separated by tabs, semicolons, commas, bars or spaces.

use std::io::Cursor;

use csv::{Reader, ReaderBuilder, StringRecord};

use super::error::{Cause, Fault, ReadError};

const UNMEASURED: [&str; 10] = ["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "inf"];
/// This exceeds any latency in any unit, and keeps sums far from overflow.
const MAX_VALUE: f64 = 1e15;

pub(super) struct Table {
    /// Never empty.
    pub(super) rows: Vec<Row>,
    decimal_comma: bool,
}

pub(super) struct Row {
    pub(super) line: u32,
    cells: StringRecord,
}

impl Row {
    pub(super) fn cell(&self, index: usize) -> &str {
        self.cells.get(index).unwrap_or_default().trim()
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim)
    }

    /// The first cell whose letters, in lower case, are one of these names.
    pub(super) fn heading(&self, names: &[&str]) -> Option<usize> {
        let letters = |cell: &str| cell.to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
        self.cells().position(|cell| names.contains(&&*letters(cell)))
    }

    /// The number of cells, without the empty ones at the end.
    pub(super) fn width(&self) -> usize {
        let last = (0..self.cells.len()).rfind(|&index| !self.cell(index).is_empty());
        last.map_or(0, |last| last + 1)
    }

    pub(super) fn expect_width(
        &self,
        labels: usize,
        expected: usize,
        hint: &'static str,
    ) -> Result<(), ReadError> {
        // Empty cells may stand for gaps, or be left over from a wider sheet.
        let found = (labels + expected).clamp(self.width(), self.cells.len()) - labels;
        if found != expected {
            return Err(Cause::Width { found, expected, hint }.at(self.line, None));
        }
        Ok(())
    }
}

impl Table {
    pub(super) fn split(text: &str) -> Result<Self, ReadError> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let lines: Vec<_> = lines.filter(|(_, line)| !is_comment(line)).collect();
        let is_usual = |mark: &u8| {
            2 * lines.iter().filter(|(_, line)| line.as_bytes().contains(mark)).count()
                > lines.len()
        };
        let delimiter = b"\t;|,".iter().copied().find(is_usual);
        let mut reader = delimiter.map(|delimiter| {
            let mut builder = ReaderBuilder::new();
            builder.delimiter(delimiter).has_headers(false).flexible(true);
            builder.from_reader(Cursor::default())
        });
        let mut rows = Vec::new();
        for (line, text) in lines {
            let cells = split_line(reader.as_mut(), text).ok_or(Cause::OpenQuote.at(line, None))?;
            let row = Row { line, cells };
            let is_title = rows.is_empty() && is_title(&row, text, delimiter);
            if row.width() > 0 && !is_title {
                rows.push(row);
            }
        }
        if rows.is_empty() {
            return Err(Cause::Empty.at(1, None));
        }
        let has_point = |cell: &str| cell.contains('.') && cell.parse::<f64>().is_ok();
        let decimal_comma =
            delimiter != Some(b',') && !rows.iter().flat_map(Row::cells).any(has_point);
        Ok(Self { rows, decimal_comma })
    }

    /// Whether the text is a number, even an invalid one, or marks a gap.
    pub(super) fn is_value(&self, text: &str) -> bool {
        self.number(text) != Err(Fault::NotNumber)
    }

    pub(super) fn value(
        &self,
        row: &Row,
        cell: usize,
        place: impl FnOnce() -> String,
    ) -> Result<Option<f64>, ReadError> {
        let text = row.cell(cell);
        self.number(text).map_err(|fault| {
            let text = text.chars().take(40).collect();
            Cause::Value { place: place(), text, fault }.at(row.line, cell)
        })
    }

    fn number(&self, text: &str) -> Result<Option<f64>, Fault> {
        if UNMEASURED.iter().any(|mark| mark.eq_ignore_ascii_case(text)) {
            return Ok(None);
        }
        let text = text.strip_suffix("ms").map_or(text, str::trim_end);
        let number: f64 = match text.parse() {
            Ok(number) => number,
            Err(_) => match text.replace(',', ".").parse() {
                Ok(number) if self.decimal_comma => number,
                _ if text.replace(',', "").parse::<f64>().is_ok() => return Err(Fault::Comma),
                _ => return Err(Fault::NotNumber),
            },
        };
        match number {
            ..0.0 => Err(Fault::Negative),
            0.0..=MAX_VALUE => Ok(Some(number.abs())),
            _ => Err(Fault::TooLarge),
        }
    }
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#') && !line.starts_with("#N/A")
}

/// Whether the row is a lone cell of text, or a spreadsheet's `sep=` line.
fn is_title(row: &Row, text: &str, delimiter: Option<u8>) -> bool {
    let is_lone = row.width() == 1 && row.cell(0).parse::<f64>().is_err();
    is_lone || delimiter.is_some() && text.starts_with("sep=")
}

/// Cuts one line at a time, so that a stray quotation mark cannot swallow the following ones.
fn split_line(reader: Option<&mut Reader<Cursor<Vec<u8>>>>, line: &str) -> Option<StringRecord> {
    let Some(reader) = reader else {
        return Some(line.split_whitespace().map(|cell| cell.trim_matches('"')).collect());
    };
    *reader.get_mut() = Cursor::new([line, "\n"].concat().into_bytes());
    let mut cells = StringRecord::new();
    reader.read_record(&mut cells).ok()?;
    (!cells.as_slice().ends_with('\n')).then_some(cells)
}
