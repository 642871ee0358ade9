//! What all charts share: the title, the legend, the vertical axis and the plot's place.

use std::fmt::{Formatter, Result};

use crate::axis::{Axis, Scale};
use crate::text::{self, Escaped, short_number};

pub(crate) const WIDTH: f64 = 640.0;
/// It fits a phone at its full size.
pub(crate) const NARROW_WIDTH: f64 = 340.0;
const PLOT_HEIGHT: f64 = 260.0;
const LEGEND_ROW: f64 = 20.0;
pub(crate) const LEFT: f64 = 68.0;
const RIGHT_MARGIN: f64 = 24.0;

/// This follows Okabe and Ito's palette, whose colours stay distinct for colour-blind readers.
const PALETTE: [&str; 8] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#b5a800"];

pub(crate) fn colour(index: usize) -> &'static str {
    PALETTE[index % PALETTE.len()]
}

pub(crate) struct Frame {
    top: f64,
    pub(crate) right: f64,
    y: Scale,
}

impl Frame {
    /// Opens the `svg` element. `legend` has each series' name and colour.
    pub(crate) fn open<'a>(
        out: &mut Formatter<'_>,
        width: f64,
        title: &str,
        legend: impl IntoIterator<Item = (&'a str, &'static str)>,
        axis: &Axis,
        values: impl IntoIterator<Item = f64>,
    ) -> std::result::Result<Self, std::fmt::Error> {
        let (mut x, mut y) = (LEFT, 42.0);
        let (right, mut keys) = (width - RIGHT_MARGIN, Vec::new());
        for (name, colour) in legend.into_iter().filter(|(name, _)| !name.is_empty()) {
            if x > LEFT && x + 16.0 + text::width(name) > right {
                (x, y) = (LEFT, y + LEGEND_ROW);
            }
            keys.push((x, y, Escaped(name), colour));
            x += 32.0 + text::width(name);
        }
        let top = if keys.is_empty() { 40.0 } else { y + 18.0 };
        let (height, title) = (top + PLOT_HEIGHT + 50.0, Escaped(title));
        write!(
            out,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
             width='{width}' height='{height}' role='img' aria-label='{title}' \
             font-family='system-ui,sans-serif' font-size='13' fill='currentColor'>\
             <text x='{LEFT}' y='20' font-size='15' font-weight='600'>{title}</text>"
        )?;
        for (x, y, name, colour) in keys {
            let (top, text) = (y - 10.0, x + 16.0);
            write!(out, "<rect x='{x}' y='{top}' width='11' height='11' rx='2' fill='{colour}'/>")?;
            write!(out, "<text x='{text}' y='{y}'>{name}</text>")?;
        }
        let frame = Self { top, right, y: axis.scale(values) };
        frame.vertical_axis(out, &axis.label)?;
        Ok(frame)
    }

    fn vertical_axis(&self, out: &mut Formatter<'_>, label: &str) -> Result {
        let right = self.right;
        for &tick in &self.y.ticks {
            let (x, y, number) = (LEFT - 8.0, self.y(tick), short_number(tick));
            write!(
                out,
                "<path d='M{LEFT} {y:.1}H{right}' stroke='currentColor' opacity='.15'/>\
                 <text x='{x}' y='{y:.1}' dy='4' text-anchor='end'>{number}</text>"
            )?;
        }
        let (middle, label) = (self.top + PLOT_HEIGHT / 2.0, Escaped(label));
        write!(
            out,
            "<text transform='translate(14 {middle}) rotate(-90)' text-anchor='middle'>{label}</text>"
        )
    }

    pub(crate) fn y(&self, value: f64) -> f64 {
        self.bottom() - self.y.fraction(value) * PLOT_HEIGHT
    }

    fn bottom(&self) -> f64 {
        self.top + PLOT_HEIGHT
    }

    pub(crate) fn tick(&self, out: &mut Formatter<'_>, x: f64, label: &str) -> Result {
        let (bottom, label) = (self.bottom(), Escaped(label));
        write!(
            out,
            "<path d='M{x:.1} {bottom}v4' stroke='currentColor' opacity='.6'/>\
             <text x='{x:.1}' y='{bottom}' dy='19' text-anchor='middle'>{label}</text>"
        )
    }

    /// Draws the horizontal axis and closes the `svg` element.
    pub(crate) fn close(self, out: &mut Formatter<'_>, label: &str) -> Result {
        let (right, bottom, label) = (self.right, self.bottom(), Escaped(label));
        let middle = f64::midpoint(LEFT, right);
        write!(
            out,
            "<path d='M{LEFT} {bottom}H{right}' stroke='currentColor' opacity='.6'/>\
             <text x='{middle}' y='{bottom}' dy='41' text-anchor='middle'>{label}</text></svg>"
        )
    }
}
