//! Results as JSON or as text, on standard output.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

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

    /// For a command whose whole result is that it worked.
    pub(crate) fn done(self, message: impl Display) -> io::Result<()> {
        self.print(&serde_json::json!({}), |_| message.to_string())
    }
}

/// A line on standard error, which may have been closed.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table_of(header.map(Into::into), rows)
}

/// For columns that are not known beforehand.
pub(crate) fn table_of(
    header: impl IntoIterator<Item = String>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Someone's text on one line, with nothing in it that a terminal would obey.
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
    fn a_cell_cannot_add_a_row_or_a_control_code() {
        let text = table(["NAME"], [["a\n\u{1b}[2Jb".into()]]);
        assert_eq!(text, "NAME\na\\n\\u{1b}[2Jb");
    }
}
