//! Charts, read back as XML.
#![cfg(test)]

use topcluster_chart::{Axis, BarChart, Bars, Line, LineChart};
use topcluster_xml::{Element, Limits, parse};

fn read(chart: &impl ToString) -> Element {
    let svg = chart.to_string();
    assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
    parse(svg.as_bytes(), &Limits { bytes: 1 << 20, depth: 8, elements: 10_000 }).unwrap()
}

fn named<'a>(svg: &'a Element, name: &'a str) -> impl Iterator<Item = &'a Element> {
    svg.children.iter().filter(move |child| child.name == name)
}

fn texts(svg: &Element) -> Vec<&str> {
    named(svg, "text").map(|text| text.text.as_str()).collect()
}

fn number(element: &Element, attribute: &str) -> f64 {
    element.attribute(attribute).unwrap().parse().unwrap()
}

#[test]
fn labels_stay_text() {
    let label = "<b>'R&D'</b> \"x\"";
    let chart =
        BarChart::new(label, label, [label], Axis::new(label)).bars(Bars::new(label, [1.0]));
    let svg = read(&chart);
    assert_eq!(svg.attribute("aria-label"), Some(label));
    assert_eq!(texts(&svg).into_iter().filter(|text| *text == label).count(), 5);
}

#[test]
fn bars_are_as_high_as_their_values() {
    let chart = BarChart::new("", "", ["a", "b", "c"], Axis::new(""));
    let svg = read(&chart.bars(Bars::new("", [10.0, f64::NAN, 40.0])));
    let heights: Vec<_> = named(&svg, "rect").map(|bar| number(bar, "height")).collect();
    assert_eq!(heights, [65.0, 260.0]);
}

#[test]
fn a_logarithmic_axis_spaces_powers_evenly_and_drops_zero() {
    let points = [(0.0, 1.0), (1.0, 1.0), (10.0, 2.0), (100.0, 3.0)];
    let chart = LineChart::new("", Axis::new("").logarithmic(), Axis::new("").whole());
    let svg = read(&chart.line(Line::new("", points).with_markers()));
    let xs: Vec<_> = named(&svg, "circle").map(|dot| number(dot, "cx")).collect();
    assert_eq!(xs, [68.0, 342.0, 616.0]);
    assert_eq!(texts(&svg)[1..5], ["0", "1", "2", "3"]);
}

#[test]
fn a_chart_of_nothing_or_of_extremes_is_still_a_picture() {
    for value in [0.0, f64::MAX, f64::MIN_POSITIVE, f64::INFINITY, -3.0] {
        for axis in [Axis::new("x"), Axis::new("x").logarithmic()] {
            let chart = LineChart::new("t", axis.clone(), axis);
            assert!(texts(&read(&chart)).len() >= 7);
            assert!(texts(&read(&chart.line(Line::new("l", [(value, value)])))).len() >= 8);
        }
    }
}

#[test]
fn a_million_steps_make_a_small_file() {
    let points = (0..1_000_000).map(|n| (f64::from(n), f64::from(n).sqrt()));
    let chart = LineChart::new("", Axis::new(""), Axis::new(""));
    assert!(chart.line(Line::new("", points).in_steps()).to_string().len() < 30_000);
}

#[test]
fn dots_that_would_cover_each_other_are_drawn_once() {
    let points = (0..100_000).map(|n| (f64::from(n % 2), 1.0));
    let chart = LineChart::new("", Axis::new(""), Axis::new(""));
    let svg = read(&chart.line(Line::new("", points).as_dots()));
    let dots = named(&svg, "path").find(|path| path.attribute("stroke-linecap").is_some());
    assert_eq!(dots.unwrap().attribute("d"), Some("M68 40h0M616 40h0"));
}
