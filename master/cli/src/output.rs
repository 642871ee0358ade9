//! Results as JSON or as text on standard output, and progress on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// Every row is padded to the longest cell, which may be another user's.
const MAX_CELL_CHARACTERS: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    pub(crate) fn print<T: Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> io::Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string(value)?,
            Self::Text => text(value),
        };
        writeln!(io::stdout(), "{text}")
    }

    /// Reports the success of a command that has no other result.
    pub(crate) fn done(self, message: impl Display) -> io::Result<()> {
        self.print(&serde_json::json!({}), |_| message.to_string())
    }
}

/// A line on standard error, which may have been closed.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub(crate) fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

/// The spinner clears itself when it is dropped.
pub(crate) fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// The bar shows only on a terminal.
pub(crate) fn progress_bar(things: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}, {elapsed}");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or(ProgressStyle::default_bar()));
    bar.enable_steady_tick(Duration::from_millis(500));
    bar.with_message(things)
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table_of(header.map(Into::into), rows)
}

/// A table whose columns are known only at run time.
pub(crate) fn table_of(
    header: impl IntoIterator<Item = String>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(
        rows.into_iter().map(|row| row.into_iter().map(|cell| cut(&cell, MAX_CELL_CHARACTERS))),
    );
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// A table that is printed in parts. A column widens when a later part needs it.
pub(crate) struct GrowingTable<const N: usize> {
    /// `None` once the header is printed.
    header: Option<[String; N]>,
    widths: [usize; N],
}

impl<const N: usize> GrowingTable<N> {
    pub(crate) fn new(header: [&str; N]) -> Self {
        Self { header: Some(header.map(Into::into)), widths: [0; N] }
    }

    pub(crate) fn print(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
        let mut rows = rows.into_iter().peekable();
        let header = self.header.take_if(|_| rows.peek().is_some());
        io::stdout().write_all(self.text(header.into_iter().chain(rows)).as_bytes())
    }

    /// An empty table still has its header.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        let header = self.header.take();
        self.print(header)
    }

    fn text(&mut self, rows: impl Iterator<Item = [String; N]>) -> String {
        let rows = Vec::from_iter(rows.map(|row| row.map(|cell| cut(&cell, MAX_CELL_CHARACTERS))));
        for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[column] = self.widths[column].max(cell.width());
        }
        let line = |row: &[String; N]| {
            let padded = |(cell, width): (&String, usize)| {
                format!("{cell}{}", " ".repeat(width + 2 - cell.width()))
            };
            format!("{}\n", row.iter().zip(self.widths).map(padded).collect::<String>().trim_end())
        };
        rows.iter().map(line).collect()
    }
}

/// Makes the text printable, and cuts it to at most this many characters.
pub(crate) fn cut(text: &str, characters: usize) -> String {
    let text = printable(&String::from_iter(text.chars().take(characters + 1)));
    match text.chars().count() > characters {
        true => text.chars().take(characters - 1).chain(['…']).collect(),
        false => text,
    }
}

/// Escapes control characters, so that a user's text stays on one line and cannot drive the
/// terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().collect() } else { c.to_string() })
        .collect()
}

/// The word that a variant has in JSON, so that both formats use the same.
pub(crate) fn word(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or("-").replace('_', " ")
}

pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".into() } else { items.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_cell_does_not_swell_every_row() {
        let text =
            table(["NAME", "ID"], [["é".repeat(50_000), "1".into()], ["b".into(), "2".into()]]);
        assert!(text.lines().all(|line| line.chars().count() <= MAX_CELL_CHARACTERS + 4));
        assert_eq!([cut("abcd", 4), cut("abcde", 4)], ["abcd", "abc…"]);
    }

    #[test]
    fn a_column_stays_as_wide_as_an_earlier_part_made_it() {
        let mut table = GrowingTable::new(["A", "B"]);
        let mut part = |cell: &str| table.text([[cell.into(), "x".into()]].into_iter());
        assert_eq!([part("日本"), part("a")], ["日本  x\n", "a     x\n"]);
    }

    #[test]
    fn a_cell_cannot_add_a_row_or_a_control_code() {
        let text = table(["NAME"], [["a\n\u{1b}[2Jb".into()]]);
        assert_eq!(text, "NAME\na\\n\\u{1b}[2Jb");
    }
}
