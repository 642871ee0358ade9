//! Axes: their range, their ticks, and where a value falls.

/// How one dimension of a chart is labelled and scaled. It is linear and starts at zero by default.
#[derive(Clone, Debug)]
pub struct Axis {
    pub(crate) label: String,
    logarithmic: bool,
    whole: bool,
}

impl Axis {
    pub fn new(label: impl Into<String>) -> Self {
        Self { label: label.into(), logarithmic: false, whole: false }
    }

    /// Values that are not positive are left out.
    pub fn logarithmic(self) -> Self {
        Self { logarithmic: true, ..self }
    }

    /// Puts ticks only on whole numbers, as counts need.
    pub fn whole(self) -> Self {
        Self { whole: true, ..self }
    }

    pub(crate) fn admits(&self, value: f64) -> bool {
        value.abs() < 1e300 && (!self.logarithmic || value > 1e-300)
    }

    pub(crate) fn scale(&self, values: impl IntoIterator<Item = f64>) -> Scale {
        let values = values.into_iter().filter(|value| self.admits(*value));
        let (low, high) = values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| {
            (low.min(value), high.max(value))
        });
        let ticks = match (self.logarithmic, low <= high) {
            (true, true) => powers_of_ten(low, high),
            (true, false) => vec![1.0, 10.0],
            (false, _) => round_steps(low.min(0.0), high.max(0.0), self.whole),
        };
        Scale { ticks, logarithmic: self.logarithmic }
    }
}

const MOST_STEPS: f64 = 6.0;

fn round_steps(low: f64, high: f64, whole: bool) -> Vec<f64> {
    let high = if high - low > 1e-300 { high } else { low + 1.0 };
    let least = ((high - low) / MOST_STEPS).max(if whole { 1.0 } else { 0.0 });
    let magnitude = 10f64.powf(least.log10().floor());
    let step = [1.0, 2.0, 5.0].map(|factor| factor * magnitude).into_iter().find(|s| *s >= least);
    let step = step.unwrap_or(10.0 * magnitude);
    let (first, last) = ((low / step).floor() as i32, (high / step - 1e-9).ceil() as i32);
    (first..=last).map(|index| f64::from(index) * step).collect()
}

fn powers_of_ten(low: f64, high: f64) -> Vec<f64> {
    let first = low.log10().floor();
    let decades = (high.log10().ceil() - first).max(1.0);
    let step = (decades / (MOST_STEPS + 2.0)).ceil();
    (0..=(decades / step).ceil() as i32).map(|n| 10f64.powf(first + f64::from(n) * step)).collect()
}

/// An axis fitted to its data. It runs from its first tick to its last, and has at least two.
pub(crate) struct Scale {
    pub(crate) ticks: Vec<f64>,
    logarithmic: bool,
}

impl Scale {
    /// A value's position, from 0 at the first tick to 1 at the last.
    pub(crate) fn fraction(&self, value: f64) -> f64 {
        let linear = |value: f64| if self.logarithmic { value.max(1e-300).log10() } else { value };
        let [first, .., last] = self.ticks[..] else { return 0.0 };
        ((linear(value) - linear(first)) / (linear(last) - linear(first))).clamp(0.0, 1.0)
    }
}
