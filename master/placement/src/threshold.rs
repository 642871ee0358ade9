//! Grouping's first phase: how close two nodes must be to count as neighbours.

use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, de};

use crate::latencies::{Latencies, mean};

/// Across a gap this wide, two latencies are surely of different kinds of link.
const CLEAR_RATIO: f64 = 3.0;
const LEAST_RATIO: f64 = 2.0;
/// One sample in this many may lie inside a gap.
const STRAYS_ONE_IN: usize = 200;
/// A network whose ninth decile is within this of its first has one kind of link.
const FLAT_RATIO: f64 = 4.0;
/// How many nodes, and how many neighbours of each, are looked at to tell distance from jitter.
const SAMPLED: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Threshold {
    /// The gap between near and far in the distribution of latencies.
    #[default]
    Gap,
    Mean,
    Median,
    Fixed(f64),
}

#[derive(Debug, thiserror::Error)]
#[error("a threshold is a number of milliseconds, `gap`, `mean` or `median`")]
pub struct BadThreshold;

impl FromStr for Threshold {
    type Err = BadThreshold;

    fn from_str(text: &str) -> Result<Self, BadThreshold> {
        match text {
            "gap" => Ok(Self::Gap),
            "mean" => Ok(Self::Mean),
            "median" => Ok(Self::Median),
            _ => match text.trim_end_matches("ms").trim_end().parse::<f64>() {
                Ok(latency) if latency.is_finite() && latency >= 0.0 => Ok(Self::Fixed(latency)),
                _ => Err(BadThreshold),
            },
        }
    }
}

/// Accepts a number or a string.
impl<'de> Deserialize<'de> for Threshold {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Given {
            Number(f64),
            Text(String),
        }
        let parsed = match Given::deserialize(value) {
            Ok(Given::Number(number)) => number.to_string().parse(),
            Ok(Given::Text(text)) => text.parse(),
            Err(_) => Err(BadThreshold),
        };
        parsed.map_err(de::Error::custom)
    }
}

impl Threshold {
    /// The threshold, and the group threshold that goes with it.
    pub(crate) fn resolve(self, latencies: &Latencies) -> (f64, f64) {
        let values = || latencies.pairs().map(|(_, _, latency)| latency);
        let sorted = || values().sorted_unstable_by(f64::total_cmp).collect_vec();
        let threshold = match self {
            Self::Fixed(threshold) => threshold,
            _ if values().next().is_none() => 0.0,
            Self::Mean => {
                // Rounding must not put the mean of equal values below them.
                let centre = mean(values()) * (1.0 + 1e-9);
                let deviation = mean(values().map(|value| (value - centre).powi(2))).sqrt();
                return (centre, centre + deviation);
            }
            Self::Median => {
                let sorted = sorted();
                sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
            }
            Self::Gap => gap(latencies, sorted()),
        };
        (threshold, 2.0 * threshold)
    }
}

/// Finds the lowest clear gap below which nearly every node has a neighbour, so that one very slow
/// host does not make all others look alike. Falls back on the widest gap, and then on the best
/// split into two classes.
fn gap(latencies: &Latencies, mut sorted: Vec<f64>) -> f64 {
    // A clock too coarse for the nearest pairs gives zeros, and those have no ratio.
    let least = sorted.iter().copied().find(|&latency| latency > 0.0).unwrap_or(0.0);
    sorted.iter_mut().take_while(|latency| **latency == 0.0).for_each(|zero| *zero = least / 2.0);
    let nearest = |node| latencies.peers(node).iter().map(|peer| peer.1).reduce(f64::min);
    let mut nearest: Vec<_> = (0..latencies.nodes()).filter_map(nearest).collect();
    nearest.sort_unstable_by(f64::total_cmp);

    let width = (sorted.len() / STRAYS_ONE_IN).max(1);
    let ratio = |window: &[f64]| window[window.len() - 1] / window[0];
    let gaps = |least_ratio: f64, percent_with_neighbour: usize| {
        let floor = nearest[(nearest.len() * percent_with_neighbour).div_ceil(100) - 1];
        let above = sorted.partition_point(|&latency| latency < floor);
        sorted[above..].windows(width + 1).filter(move |window| ratio(window) >= least_ratio)
    };
    let wider = |a: &&[f64], b: &&[f64]| ratio(a).total_cmp(&ratio(b));
    let found = gaps(CLEAR_RATIO, 90).next().or_else(|| gaps(LEAST_RATIO, 25).max_by(wider));
    let decile = |tenth: usize| sorted[(sorted.len() - 1) * tenth / 10];
    let step = match found {
        Some(window) => window.windows(2).max_by(wider),
        None if decile(9) > decile(1) * FLAT_RATIO => {
            between_classes(&sorted).filter(|step| is_more_than_jitter(latencies, &sorted, step[0]))
        }
        None => None,
    };
    step.map_or(latencies.worst(), |step| (step[0] * step[1]).sqrt())
}

/// Otsu's split of the logarithms: the step with the greatest variance between its two sides.
fn between_classes(sorted: &[f64]) -> Option<&[f64]> {
    let centre = mean(sorted.iter().map(|latency| latency.ln()));
    let mut below = 0.0;
    let steps = sorted.windows(2).zip(1..).map(|(step, count)| {
        below += step[0].ln() - centre;
        (step, below * below / (count * (sorted.len() - count)) as f64)
    });
    steps.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(step, _)| step)
}

/// Where latency is distance, a node's neighbours are near each other clearly more often than any
/// two nodes are.
fn is_more_than_jitter(latencies: &Latencies, sorted: &[f64], threshold: f64) -> bool {
    let (mut measured, mut near) = (0.0, 0.0);
    for node in (0..latencies.nodes()).step_by(latencies.nodes().div_ceil(SAMPLED)) {
        let peers = latencies.peers(node).iter().filter(|peer| peer.1 <= threshold);
        let peers: Vec<_> = peers.map(|peer| peer.0).take(SAMPLED).collect();
        let pairs = peers.into_iter().tuple_combinations();
        for latency in pairs.filter_map(|(b, a)| latencies.between(a, b)) {
            measured += 1.0;
            near += f64::from(latency <= threshold);
        }
    }
    let chance = sorted.partition_point(|&it| it <= threshold) as f64 / sorted.len() as f64;
    near >= measured * f64::min(1.5 * chance, chance.midpoint(1.0))
}
