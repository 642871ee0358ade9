//! Charts of bars, grouped by category.

use std::fmt::{self, Formatter};

use crate::axis::Axis;
use crate::frame::{self, Frame, LEFT, WIDTH};
use crate::text::{self, Escaped, short_number};

/// A series with one bar in each category. A value that is not a number leaves a gap.
#[derive(Clone, Debug)]
pub struct Bars {
    name: String,
    values: Vec<f64>,
    ranges: Vec<(f64, f64)>,
    colour: usize,
}

impl Bars {
    pub fn new(name: impl Into<String>, values: impl IntoIterator<Item = f64>) -> Self {
        let values = values.into_iter().collect();
        Self { name: name.into(), values, ranges: Vec::new(), colour: 0 }
    }

    /// A whisker on each bar, from a low value to a high one.
    pub fn with_ranges(self, ranges: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { ranges: ranges.into_iter().collect(), ..self }
    }
}

/// `Display` writes the chart as SVG.
#[derive(Clone, Debug)]
pub struct BarChart {
    title: String,
    x_label: String,
    categories: Vec<String>,
    y: Axis,
    series: Vec<Bars>,
}

impl BarChart {
    pub fn new(
        title: impl Into<String>,
        x_label: impl Into<String>,
        categories: impl IntoIterator<Item = impl Into<String>>,
        y: Axis,
    ) -> Self {
        let categories = categories.into_iter().map(Into::into).collect();
        Self { title: title.into(), x_label: x_label.into(), categories, y, series: Vec::new() }
    }

    pub fn bars(mut self, mut bars: Bars) -> Self {
        bars.values.truncate(self.categories.len());
        bars.colour = self.series.len();
        self.series.push(bars);
        self
    }

    fn draw(
        &self,
        out: &mut Formatter<'_>,
        frame: &Frame,
        (bars, category): (&Bars, usize),
        (left, width): (f64, f64),
    ) -> fmt::Result {
        let Some(&value) = bars.values.get(category).filter(|value| self.y.admits(**value)) else {
            return Ok(());
        };
        let (end, base, number) = (frame.y(value), frame.y(0.0), short_number(value));
        let (mut top, height, middle) = (end.min(base), (end - base).abs(), left + width / 2.0);
        let (name, label) = (Escaped(&bars.name), Escaped(&self.categories[category]));
        write!(
            out,
            "<rect x='{left:.1}' y='{top:.1}' width='{width:.1}' height='{height:.1}' fill='{}'>\
             <title>{name} {label}: {number}</title></rect>",
            frame::colour(bars.colour)
        )?;
        if let Some(&(low, high)) = bars.ranges.get(category).filter(|(low, high)| low < high) {
            let (low, high) = (frame.y(low), frame.y(high));
            top = top.min(high);
            write!(
                out,
                "<path d='M{middle:.1} {low:.1}m-3 0h6m-3 0V{high:.1}m-3 0h6' fill='none' \
                 stroke='currentColor'/>"
            )?;
        }
        if text::width(&number) * 0.85 <= width + 2.0 {
            write!(
                out,
                "<text x='{middle:.1}' y='{top:.1}' dy='-4' font-size='11' \
                 text-anchor='middle'>{number}</text>"
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for BarChart {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let legend =
            (self.series.iter()).map(|bars| (bars.name.as_str(), frame::colour(bars.colour)));
        let values = self.series.iter().flat_map(|bars| {
            bars.values.iter().copied().chain(bars.ranges.iter().flat_map(|&(a, b)| [a, b]))
        });
        let frame = Frame::open(out, WIDTH, &self.title, legend, &self.y, values)?;
        let group = (frame.right - LEFT) / self.categories.len().max(1) as f64;
        let count = self.series.len().max(1) as f64;
        let pitch = (group * 0.84 / count).min(72.0);
        let widest = self.categories.iter().map(|label| text::width(label)).fold(1.0, f64::max);
        let labelled_every = (widest / group).ceil() as usize;
        for (category, label) in self.categories.iter().enumerate() {
            let middle = LEFT + (category as f64 + 0.5) * group;
            if category % labelled_every == 0 {
                frame.tick(out, middle, label)?;
            }
            for (index, bars) in self.series.iter().enumerate() {
                let left = middle + (index as f64 - count / 2.0 + 0.04) * pitch;
                self.draw(out, &frame, (bars, category), (left, pitch * 0.92))?;
            }
        }
        frame.close(out, &self.x_label)
    }
}
