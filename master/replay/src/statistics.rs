//! Means, ratios and quantiles that are defined for any input.

/// Returns zero if `whole` is not positive.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, n), value| (sum + value, n + 1.0));
    ratio(sum, count)
}

pub(crate) fn mean_of_any(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = values.into_iter().peekable();
    values.peek().is_some().then(|| mean(values))
}

/// Uses the nearest-rank method.
pub(crate) fn quantile(values: &mut [f64], share: f64) -> f64 {
    let rank = ((values.len() as f64 * share).ceil() as usize).saturating_sub(1);
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(rank, f64::total_cmp).1 }
}
