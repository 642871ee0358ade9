//! Spans of time, as the schedulers write them.

use std::time::Duration;

pub const MAX_WALL_SECONDS: u64 = 3650 * 24 * 3600;
pub const EXPECTED: &str = "minutes, H:MM:SS or D-HH:MM:SS, of at most 3650 days";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is no time above 0; expected {EXPECTED}")]
pub struct BadTime(String);

/// As Slurm reads it: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub fn slurm_time(text: &str) -> Option<Duration> {
    match (text.split_once('-'), text.split(':').count()) {
        (Some((days, rest)), _) => read(&format!("{days}:{rest}"), &[86_400, 3600, 60, 1]),
        (None, 3) => read(text, &[3600, 60, 1]),
        (None, _) => read(text, &[60, 1]),
    }
}

/// `[[H:]M:]S`.
pub fn pbs_time(text: &str) -> Option<Duration> {
    let whole = text.split('.').next()?;
    read(whole, [3600, 60, 1].get(3_usize.checked_sub(whole.split(':').count())?..)?)
}

/// To Slurm 0 means no limit, but a resumable job always has one.
pub fn total_time(text: &str) -> Result<Duration, BadTime> {
    slurm_time(text).filter(|time| !time.is_zero()).ok_or_else(|| BadTime(text.into()))
}

/// As `squeue` writes it: `[D-]H:MM:SS`.
pub fn spelt(seconds: f64) -> String {
    let all = seconds as u64;
    let (hours, minutes, seconds) = (all / 3600 % 24, all / 60 % 60, all % 60);
    match all / 86_400 {
        0 => format!("{hours}:{minutes:02}:{seconds:02}"),
        days => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

fn read(text: &str, units: &[u64]) -> Option<Duration> {
    let mut units = units.iter();
    let parts =
        text.split(':').map(|part| Some(u64::from(part.parse::<u32>().ok()?) * units.next()?));
    parts.sum::<Option<u64>>().filter(|all| *all <= MAX_WALL_SECONDS).map(Duration::from_secs)
}
