//! How a line of `sacct` output falls into fields.

use std::borrow::Cow;

/// The delimiters to try on output without a header, as a spreadsheet or `--delimiter` writes them.
const USUAL_DELIMITERS: [&str; 5] = [";|;", "|", "\t", ";", ","];

pub(super) enum Layout {
    Delimited(String),
    /// `sacct`'s own table. The rule under the header gives each column's start and end.
    Aligned(Vec<(usize, usize)>),
}

impl Layout {
    /// In a header, the delimiter is whatever stands between the first two names.
    pub(super) fn of_header(line: &str) -> Self {
        let is_name = |c: char| c.is_ascii_alphanumeric();
        let after_first = line.trim_start_matches(|c| !is_name(c)).trim_start_matches(is_name);
        let between = after_first.split(is_name).next().unwrap_or_default();
        match between.trim_matches([' ', '"', '\u{a0}']) {
            "" => Self::Aligned(Vec::new()),
            delimiter => Self::Delimited(delimiter.into()),
        }
    }

    /// Finds a layout that splits the line into at least this many fields.
    pub(super) fn of_row(line: &str, fields: usize) -> Option<Self> {
        let delimited = USUAL_DELIMITERS.into_iter().map(|text| Self::Delimited(text.into()));
        delimited.chain([Self::Aligned(Vec::new())]).find(|it| it.split(line).len() >= fields)
    }

    /// Takes the columns from a line such as `------ ----`, if this is one.
    pub(super) fn learn_from_rule(&mut self, line: &str) -> bool {
        let Self::Aligned(columns) = self else { return false };
        if !line.chars().all(|c| c == '-' || c == ' ') {
            return false;
        }
        columns.clear();
        let mut start = 0;
        for dashes in line.split(' ') {
            columns.extend((!dashes.is_empty()).then_some((start, start + dashes.len())));
            start += dashes.len() + 1;
        }
        true
    }

    pub(super) fn split<'a>(&self, line: &'a str) -> Vec<Cow<'a, str>> {
        match self {
            // `sacct` never quotes, but a spreadsheet that saved its output does.
            Self::Delimited(delimiter) if line.contains('"') && delimiter.len() == 1 => {
                let mut builder = csv::ReaderBuilder::new();
                builder.has_headers(false).delimiter(delimiter.as_bytes()[0]);
                let is_balanced = line.matches('"').count().is_multiple_of(2);
                let mut reader = builder.quoting(is_balanced).from_reader(line.as_bytes());
                let record = reader.records().flatten().next().unwrap_or_default();
                record.iter().map(|field| field.trim().to_owned().into()).collect()
            }
            Self::Delimited(delimiter) => {
                line.split(delimiter.as_str()).map(|field| field.trim().into()).collect()
            }
            Self::Aligned(columns) if columns.is_empty() => {
                line.split_whitespace().map(Into::into).collect()
            }
            // `sacct` pads by bytes. It cuts text to fit, but a number pushes the rest aside.
            Self::Aligned(columns) => {
                let mut shift = 0;
                let field = |&(start, end): &(usize, usize)| {
                    let (start, rest) = (start + shift, line.as_bytes().iter().skip(end + shift));
                    shift += rest.take_while(|byte| **byte != b' ').count();
                    let bytes = line.as_bytes().get(start..line.len().min(end + shift));
                    String::from_utf8_lossy(bytes.unwrap_or_default().trim_ascii())
                };
                columns.iter().map(field).collect()
            }
        }
    }
}
