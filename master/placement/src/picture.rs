//! The latency matrix as SVG, ordered so that each group is a block on its diagonal.

use std::fmt::Write;

use crate::grouping::Grouping;
use crate::network::Network;

/// The viridis shades from near to far, which survive grey print and colour blindness.
const SHADES: [&str; 8] =
    ["#fde725", "#a0da39", "#4ac16d", "#1fa187", "#277f8e", "#365c8d", "#46327e", "#440154"];
const UNMEASURED: &str = "#e4e4e4";
const CHOSEN: &str = "#d62728";
const SIDE: f64 = 720.0;
/// With more nodes than this, a cell shows the mean of several pairs.
const MAX_CELLS: usize = 240;
const MAX_LABELLED: usize = 64;
const MAX_LABEL_CHARS: usize = 40;

/// Groups are outlined, and `chosen` nodes marked in the margins.
pub fn clustered_svg(network: &Network, grouping: &Grouping, chosen: &[usize]) -> String {
    let order: Vec<_> = grouping.groups.iter().flat_map(|group| &group.nodes).copied().collect();
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &node)| places[node] = place);
    let step = SIDE / order.len().max(1) as f64;
    let labelled = if order.len() <= MAX_LABELLED { &order[..] } else { &[] };
    let shown =
        |&node: &usize| network.node(node).to_string().chars().take(MAX_LABEL_CHARS).collect();
    let labels: Vec<String> = labelled.iter().map(shown).collect();
    let margin = 24 + 7 * labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    let (width, height) = (margin as f64 + SIDE + 20.0, SIDE + 120.0);

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='-{margin} -50 {width} {height}' font-family='sans-serif' font-size='11'>\n\
         <rect x='-{margin}' y='-50' width='{width}' height='{height}' fill='white'/>\n\
         <text y='-24' font-size='15'>{} nodes in {} latency groups</text>\n",
        order.len(),
        grouping.groups.len(),
    );
    cells(&mut svg, network, &places);
    let mut start = 0.0;
    for group in &grouping.groups {
        let side = group.nodes.len() as f64 * step;
        rectangle(&mut svg, [start, start, side, side], "fill='none' stroke='black'");
        start += side;
    }
    for &node in chosen {
        let (at, fill) = (places[node] as f64 * step, format!("fill='{CHOSEN}'"));
        rectangle(&mut svg, [-8.0, at, 6.0, step.max(1.0)], &fill);
        rectangle(&mut svg, [at, -8.0, step.max(1.0), 6.0], &fill);
    }
    for (place, label) in labels.iter().enumerate() {
        let y = (place as f64 + 0.5) * step + 4.0;
        let text = label.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let text =
            text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
        let _ = writeln!(svg, "<text x='-12' y='{y:.1}' text-anchor='end'>{text}</text>");
    }
    svg + "</svg>\n"
}

/// The matrix and its legend, on a logarithmic scale.
fn cells(svg: &mut String, network: &Network, places: &[usize]) {
    let count = places.len().clamp(1, MAX_CELLS);
    let mut sums = vec![(0.0, 0.0); count * count];
    let mut least = network.latencies.worst();
    for (a, b, latency) in network.latencies.pairs() {
        let [a, b] = [a, b].map(|node| places[node] * count / places.len());
        for cell in [a * count + b, b * count + a] {
            sums[cell] = (sums[cell].0 + latency, sums[cell].1 + 1.0);
        }
        least = if latency > 0.0 { least.min(latency) } else { least };
    }
    let per_shade = (network.latencies.worst() / least).ln().max(1e-9) / SHADES.len() as f64;
    let shade = |&(sum, pairs): &(f64, f64)| {
        let level = ((sum / pairs / least).ln() / per_shade) as usize;
        if pairs > 0.0 { SHADES[level.min(SHADES.len() - 1)] } else { UNMEASURED }
    };
    let step = SIDE / count as f64;
    svg.push_str("<g shape-rendering='crispEdges'>\n");
    for (row, cells) in sums.chunks(count).enumerate() {
        let mut x = 0.0;
        for run in cells.chunk_by(|a, b| shade(a) == shade(b)) {
            let width = run.len() as f64 * step;
            let fill = format!("fill='{}'", shade(&run[0]));
            rectangle(svg, [x, row as f64 * step, width, step], &fill);
            x += width;
        }
    }
    svg.push_str("</g>\n");
    for (level, fill) in SHADES.into_iter().chain([UNMEASURED]).enumerate() {
        let (x, from) = (level as f64 * 80.0, least * (level as f64 * per_shade).exp());
        rectangle(svg, [x, SIDE + 20.0, 80.0, 14.0], &format!("fill='{fill}'"));
        let decimals = (2.0 - from.log10().floor()).clamp(0.0, 9.0) as usize;
        let text =
            if fill == UNMEASURED { "unmeasured".into() } else { format!("{from:.decimals$}") };
        let _ = writeln!(svg, "<text x='{x}' y='{}'>{text}</text>", SIDE + 50.0);
    }
}

fn rectangle(svg: &mut String, [x, y, width, height]: [f64; 4], style: &str) {
    let _ = writeln!(
        svg,
        "<rect x='{x:.1}' y='{y:.1}' width='{width:.2}' height='{height:.2}' {style}/>"
    );
}
