//! Labels and numbers as they are written into markup.

use std::fmt::{self, Write};

/// Text that stays text in an element or a quoted attribute of SVG or HTML.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => out.write_str("&amp;"),
            '<' => out.write_str("&lt;"),
            '>' => out.write_str("&gt;"),
            '"' => out.write_str("&quot;"),
            '\'' => out.write_str("&#39;"),
            // XML has no way to write these.
            '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                out.write_char(char::REPLACEMENT_CHARACTER)
            }
            other => out.write_char(other),
        })
    }
}

/// At most four significant digits, with `k`, `M`, `G` or `T` from ten thousand on.
pub(crate) fn short_number(value: f64) -> String {
    let size = value.abs();
    if size != 0.0 && !(1e-4..1e15).contains(&size) {
        return format!("{value:.1e}");
    }
    let (scaled, suffix) = [(1e12, 1e12, "T"), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")]
        .into_iter()
        .find(|(from, ..)| size >= *from)
        .map_or((value, ""), |(_, unit, suffix)| (value / unit, suffix));
    let decimals = (3.0 - scaled.abs().log10().floor()).clamp(0.0, 7.0) as usize;
    // Adding zero turns a negative zero into zero.
    let digits = format!("{:.decimals$}", scaled + 0.0);
    let digits =
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{suffix}")
}

/// Estimates a text's width in pixels, since the viewer chooses the font.
pub(crate) fn width(text: &str) -> f64 {
    text.chars().count() as f64 * 7.0
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_short() {
        let written = [0.0, -0.0, 0.1 + 0.2, 1234.0, 80_000.0, 1_500_000.0, -12.345_6]
            .map(super::short_number);
        assert_eq!(written, ["0", "0", "0.3", "1234", "80k", "1.5M", "-12.35"]);
    }
}
