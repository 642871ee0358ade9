//! The pieces that pages are made of.

use std::fmt::Display;
use std::time::Duration;

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Serialize;

/// On a phone a row is a card, where each value but a `Lead` has its heading beside it.
#[derive(Clone, Copy)]
pub(super) enum Column {
    /// What tells a row from the others, or its state.
    Lead(&'static str),
    Text(&'static str),
    Number(&'static str),
    /// On a phone it has a line of its own, and no heading.
    Remark(&'static str),
    Buttons,
}

impl Column {
    fn heading_and_class(self) -> (&'static str, &'static str) {
        match self {
            Self::Lead(heading) => (heading, "lead"),
            Self::Text(heading) => (heading, "text"),
            Self::Number(heading) => (heading, "number"),
            Self::Remark(heading) => (heading, "remark"),
            Self::Buttons => ("", "buttons"),
        }
    }
}

/// A live page knows a row by the text of its first cell.
pub(super) fn table<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    if_empty: &str,
) -> Markup {
    let (columns, rows) = (columns.map(Column::heading_and_class), Vec::from_iter(rows));
    html! {
        @if rows.is_empty() { p.empty { (if_empty) } } @else {
            .scroll { table {
                thead { tr { @for (heading, class) in columns { th class=(class) { (heading) } } } }
                tbody { @for row in rows { tr {
                    @for ((heading, class), cell) in columns.into_iter().zip(row) {
                        td class=(class) data-heading=(heading) { (cell) }
                    }
                } } }
            } }
        }
    }
}

pub(super) fn text(value: impl Display) -> Markup {
    html! { (value.to_string()) }
}

pub(super) fn tags(names: impl IntoIterator<Item = impl Display>) -> Markup {
    html! { @for name in names { span.tag { (text(name)) } } }
}

pub(super) fn trouble(message: &str) -> Markup {
    html! { p.trouble role="alert" { (message) } }
}

pub(super) fn tile(label: &str, value: impl Display, note: impl Display) -> Markup {
    html! { .tile { span { (label) } strong { (value) } small { (note) } } }
}

/// The word that a variant has in JSON.
pub(super) fn word(variant: impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|word| Some(word.as_str()?.to_owned()))
        .unwrap_or_default()
}

pub(super) fn badge(variant: impl Serialize) -> Markup {
    let word = word(variant);
    html! { span.badge.(word) { (word.replace('_', " ")) } }
}

/// With two units at most.
pub(super) fn duration(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{seconds:.*} s", if seconds < 10.0 { 2 } else { 0 });
    }
    let text = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub(super) fn size(bytes: u64) -> String {
    let power = (bytes.checked_ilog2().unwrap_or(0) / 10).min(4);
    let number = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", number.trim_end_matches(".0"))
}

/// For a segment of a path, a value in a query, or a file's name in a header.
pub(super) fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_size_has_the_largest_unit_that_it_fills() {
        let sizes = [0, 1023, 1536, 10 << 20, 1 << 50].map(super::size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "10 MiB", "1024 TiB"]);
    }
}
