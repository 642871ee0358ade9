//! Charts of lines and steps over a numeric axis.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};

use crate::axis::Axis;
use crate::frame::{self, Frame, LEFT, NARROW_WIDTH, WIDTH};
use crate::text::{Escaped, short_number};

/// Points joined in the order given. A line with an empty name stays out of the legend.
#[derive(Clone, Debug, Default)]
pub struct Line {
    name: String,
    points: Vec<(f64, f64)>,
    colour: Option<usize>,
    steps: bool,
    markers: bool,
    dashed: bool,
    dots: bool,
}

impl Line {
    pub fn new(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.into(), points: points.into_iter().collect(), ..Self::default() }
    }

    /// Each value holds until the next point.
    pub fn in_steps(self) -> Self {
        Self { steps: true, ..self }
    }

    /// A dot on each point, which shows its value under the pointer.
    pub fn with_markers(self) -> Self {
        Self { markers: true, ..self }
    }

    /// Draws only the points, with no line between them.
    pub fn as_dots(self) -> Self {
        Self { dots: true, ..self }
    }

    pub fn dashed(self) -> Self {
        Self { dashed: true, ..self }
    }

    /// Picks a palette colour by index, so that a series looks the same in several charts.
    pub fn coloured(self, index: usize) -> Self {
        Self { colour: Some(index), ..self }
    }
}

/// `Display` writes the chart as SVG.
#[derive(Clone, Debug)]
pub struct LineChart {
    title: String,
    x: Axis,
    y: Axis,
    lines: Vec<Line>,
    width: f64,
}

impl LineChart {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self { title: title.into(), x, y, lines: Vec::new(), width: WIDTH }
    }

    /// Lays it out for a phone, where the usual chart would shrink until nobody can read it.
    pub fn narrow(self) -> Self {
        Self { width: NARROW_WIDTH, ..self }
    }

    pub fn line(mut self, mut line: Line) -> Self {
        line.points.retain(|&(x, y)| self.x.admits(x) && self.y.admits(y));
        line.colour.get_or_insert(self.lines.len());
        self.lines.push(line);
        self
    }
}

impl fmt::Display for LineChart {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let colour = |line: &Line| frame::colour(line.colour.unwrap_or_default());
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let legend = self.lines.iter().map(|line| (line.name.as_str(), colour(line)));
        let frame = Frame::open(
            out,
            self.width,
            &self.title,
            legend,
            &self.y,
            points().map(|point| point.1),
        )?;
        let scale = self.x.scale(points().map(|point| point.0));
        let place = |x: f64| LEFT + scale.fraction(x) * (frame.right - LEFT);
        for &tick in &scale.ticks {
            frame.tick(out, place(tick), &short_number(tick))?;
        }
        for line in &self.lines {
            let draw = if line.dots { draw_dots } else { draw_line };
            draw(out, line, colour(line), &|(x, y)| (place(x), frame.y(y)))?;
        }
        frame.close(out, &self.x.label)
    }
}

type Projection<'a> = &'a dyn Fn((f64, f64)) -> (f64, f64);

/// Skips dots that an earlier dot would cover.
fn draw_dots(
    out: &mut Formatter<'_>,
    line: &Line,
    colour: &str,
    place: Projection<'_>,
) -> fmt::Result {
    write!(
        out,
        "<path stroke='{colour}' stroke-width='4.5' stroke-linecap='round' opacity='.8' d='"
    )?;
    let mut covered = BTreeSet::new();
    for (x, y) in line.points.iter().copied().map(place) {
        if covered.insert(((x / 2.0) as u32, (y / 2.0) as u32)) {
            write!(out, "M{x:.0} {y:.0}h0")?;
        }
    }
    write!(out, "'><title>{}</title></path>", Escaped(&line.name))
}

fn draw_line(
    out: &mut Formatter<'_>,
    line: &Line,
    colour: &str,
    place: Projection<'_>,
) -> fmt::Result {
    let name = Escaped(&line.name);
    let dashes = if line.dashed { " stroke-dasharray='6 4'" } else { "" };
    write!(out, "<path fill='none' stroke='{colour}' stroke-width='2' stroke-linejoin='round'")?;
    write!(out, "{dashes} d='")?;
    let mut pen: Option<(f64, f64)> = None;
    for (x, y) in line.points.iter().copied().map(place) {
        match pen {
            None => write!(out, "M{x:.1} {y:.1}")?,
            // A step of under half a pixel would only make the file larger.
            Some(pen) if (pen.0 - x).abs() < 0.5 && (pen.1 - y).abs() < 0.5 => continue,
            Some(_) if line.steps => write!(out, "H{x:.1}V{y:.1}")?,
            Some(_) => write!(out, "L{x:.1} {y:.1}")?,
        }
        pen = Some((x, y));
    }
    write!(out, "'><title>{name}</title></path>")?;
    for &point in line.points.iter().filter(|_| line.markers || line.points.len() == 1) {
        let ((x, y), at, value) = (place(point), short_number(point.0), short_number(point.1));
        write!(
            out,
            "<circle cx='{x:.1}' cy='{y:.1}' r='3.5' fill='{colour}'>\
             <title>{name} at {at}: {value}</title></circle>"
        )?;
    }
    Ok(())
}
