//! A day's hit rates.

use std::f64::consts::TAU;

use fastrand::Rng;
use serde::Serialize;

pub(super) const DAY_S: u32 = 24 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    /// Quiet before dawn, and busy from late morning to evening.
    Daily,
    /// Each second's hits are drawn with the paper's shape 1.75 and minimum 1.68.
    Pareto,
    /// Hits are drawn with the paper's shape 0.17 and scale 0.6, which gives rare, huge bursts.
    Weibull,
}

impl Traffic {
    /// The mean rate in each of `steps` equal parts of a day, of which the highest is `peak`.
    pub(super) fn rates(self, steps: u32, peak: f64, random: &mut Rng) -> Vec<f64> {
        let seconds = DAY_S / steps;
        let mut hits = |second: u32| {
            let chance = 1.0 - random.f64();
            let angle = TAU * (f64::from(second) / f64::from(DAY_S) - 4.0 / 24.0);
            match self {
                Self::Daily => 1.45 - angle.cos() - 0.25 * (2.0 * angle).cos(),
                Self::Pareto => 1.68 * chance.powf(-1.0 / 1.75),
                Self::Weibull => 0.6 * (-chance.ln()).powf(1.0 / 0.17),
            }
        };
        let in_step = |step| (step * seconds..(step + 1) * seconds).map(&mut hits).sum();
        let sums: Vec<f64> = (0..steps).map(in_step).collect();
        let highest = sums.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        sums.iter().map(|sum| sum / highest * peak).collect()
    }
}
