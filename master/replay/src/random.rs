//! Seeded draws. Each purpose has its own stream, so changing one leaves the others as they were.

use fastrand::Rng;

#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Trace,
    Sizes,
    Systems,
    Applications,
    HostFailures,
    BootFailures,
}

impl Stream {
    pub(crate) fn seeded(self, seed: u32) -> Rng {
        Rng::with_seed(u64::from(seed) << 8 | self as u64).fork()
    }
}

pub(crate) fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.f64()).ln()
}

pub(crate) fn log_uniform(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

pub(crate) fn zipf(count: u32, exponent: f64) -> impl Iterator<Item = f64> {
    (1..=count).map(move |rank| f64::from(rank).powf(-exponent))
}

/// Draws positions with odds in proportion to their weights.
pub(crate) struct Lottery {
    cumulative: Vec<f64>,
}

impl Lottery {
    pub(crate) fn new(weights: impl IntoIterator<Item = f64>) -> Self {
        let sums = weights.into_iter().scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        Self { cumulative: sums.collect() }
    }

    /// Nothing if nothing has any weight.
    pub(crate) fn draw(&self, rng: &mut Rng) -> Option<usize> {
        let ticket = rng.f64() * self.cumulative.last()?;
        Some(self.cumulative.partition_point(|sum| *sum <= ticket))
            .filter(|position| *position < self.cumulative.len())
    }
}
