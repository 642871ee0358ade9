//! Numbers and spans of time as logs write them.

use crate::error::LogError;

/// This is over 3,000 years in seconds, and still fits into 64 bits as microseconds.
const LARGEST: f64 = 1e11;

/// Quotes only the start of the field, so that the message stays short.
pub(super) fn bad_field(name: &str, text: &str, expected: &'static str) -> LogError {
    let text = text.chars().take(40).flat_map(char::escape_debug).collect();
    LogError::Field { name: name.into(), text, expected }
}

pub(super) fn number(name: &str, text: &str) -> Result<f64, LogError> {
    // Nearly all are whole, and those are read faster as such.
    match text.parse::<i32>().map(f64::from).or_else(|_| text.parse()) {
        Ok(value) if value.abs() < LARGEST => Ok(value),
        Ok(_) => Err(bad_field(name, text, "a number below 10^11")),
        Err(_) => Err(bad_field(name, text, "a number")),
    }
}

/// Parses Slurm's and PBS's `[days-][hours:]minutes:seconds` into seconds.
pub(super) fn clock_time(name: &str, text: &str) -> Result<f64, LogError> {
    let part = |text: &str| text.parse::<f64>().ok().filter(|value| *value >= 0.0);
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let seconds = clock.split(':').try_fold(0.0, |sum, text| Some(sum * 60.0 + part(text)?));
    (part(days).zip(seconds).map(|(days, seconds)| days * 86_400.0 + seconds))
        .filter(|total| *total < LARGEST && (1..=2).contains(&clock.matches(':').count()))
        .ok_or_else(|| bad_field(name, text, "a time such as 1-02:30:00"))
}
