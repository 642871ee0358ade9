//! Numbers and spans of time as logs write them.

/// Over 3,000 years in seconds. Microseconds of it fit into 64 bits many times over.
const LARGEST: f64 = 1e11;

/// A complaint about a field, short whatever the field holds.
pub(super) fn complaint(name: &str, text: &str, expected: &str) -> String {
    let shown: String = text.chars().take(40).flat_map(char::escape_debug).collect();
    format!("{name} is `{shown}`, which is not {expected}")
}

pub(super) fn number(name: &str, text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(value) if value.abs() < LARGEST => Ok(value),
        Ok(_) => Err(complaint(name, text, "a number below 10^11")),
        Err(_) => Err(complaint(name, text, "a number")),
    }
}

/// `[days-][hours:]minutes:seconds`, in seconds.
pub(super) fn span(name: &str, text: &str) -> Result<f64, String> {
    let part = |text: &str| text.parse::<f64>().ok().filter(|value| *value >= 0.0);
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let seconds = clock.split(':').try_fold(0.0, |sum, text| Some(sum * 60.0 + part(text)?));
    (part(days).zip(seconds).map(|(days, seconds)| days * 86_400.0 + seconds))
        .filter(|total| *total < LARGEST && (1..=2).contains(&clock.matches(':').count()))
        .ok_or_else(|| complaint(name, text, "a time such as 1-02:30:00"))
}
