//! Times, sizes, signals and host lists, as the schedulers write them.

use std::time::Duration;

use topcluster_model::setup::TimeWarning;

use crate::limits::{MAX_LISTED_HOSTS, MAX_MEMORY_BYTES, MAX_WALL_SECONDS};

/// Linux's numbers, for the names that `sbatch --signal` knows.
const SIGNALS: [(&str, u8); 17] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("ABRT", 6),
    ("KILL", 9),
    ("USR1", 10),
    ("USR2", 12),
    ("PIPE", 13),
    ("ALRM", 14),
    ("TERM", 15),
    ("CONT", 18),
    ("STOP", 19),
    ("TSTP", 20),
    ("TTIN", 21),
    ("TTOU", 22),
    ("URG", 23),
    ("XCPU", 24),
];

/// As Slurm reads it: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub fn wall_time(text: &str) -> Option<Duration> {
    match (text.split_once('-'), text.split(':').count()) {
        (Some((days, rest)), _) => clock(&format!("{days}:{rest}"), &[86_400, 3600, 60, 1]),
        (None, 3) => clock(text, &[3600, 60, 1]),
        (None, _) => clock(text, &[60, 1]),
    }
}

/// `[[H:]M:]S`.
pub(super) fn pbs_time(text: &str) -> Option<Duration> {
    let whole = text.split('.').next()?;
    clock(whole, [3600, 60, 1].get(3_usize.checked_sub(whole.split(':').count())?..)?)
}

fn clock(text: &str, units: &[u64]) -> Option<Duration> {
    let mut units = units.iter();
    let parts =
        text.split(':').map(|part| Some(u64::from(part.parse::<u32>().ok()?) * units.next()?));
    parts.sum::<Option<u64>>().filter(|all| *all <= MAX_WALL_SECONDS).map(Duration::from_secs)
}

/// As Slurm reads it: MiB, unless `K`, `M`, `G` or `T` follows.
pub fn memory_mib(text: &str) -> Option<u64> {
    size_mib(text, 1 << 20)
}

/// Rounded up. A bare number counts in `unit` bytes.
pub(super) fn size_mib(text: &str, unit: u64) -> Option<u64> {
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let unit = match text[digits..].to_ascii_lowercase().as_str() {
        "" => unit,
        "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return None,
    };
    let bytes = text[..digits].parse::<u64>().ok()?.checked_mul(unit)?;
    (bytes <= MAX_MEMORY_BYTES).then(|| bytes.div_ceil(1 << 20))
}

/// `[{R|B}:]SIGNAL[@SECONDS]`.
pub(super) fn time_warning(text: &str) -> Option<TimeWarning> {
    let text = text.to_ascii_uppercase();
    let (flags, rest) = text.rsplit_once(':').unwrap_or(("", &text));
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let name = name.strip_prefix("SIG").unwrap_or(name);
    let known = SIGNALS.iter().find(|(known, _)| *known == name).map(|(_, number)| *number);
    let signal = known.or(name.parse().ok().filter(|number| (1..=64).contains(number)))?;
    let ahead = Duration::from_secs(seconds.parse::<u16>().ok()?.into());
    let warning = TimeWarning { signal, ahead, to_script: flags.contains('B') };
    flags.chars().all(|flag| "RB:".contains(flag)).then_some(warning)
}

/// `a[01-03,7],b`, with one pair of brackets in a name at most.
pub(super) fn host_names(mut list: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    while !list.is_empty() {
        let (prefix, rest) = list.split_at(list.find([',', '[']).unwrap_or(list.len()));
        let bracketed =
            rest.strip_prefix('[').map_or(Some(("", rest)), |rest| rest.split_once(']'));
        let (ranges, rest) = bracketed?;
        let (suffix, rest) = rest.split_once(',').unwrap_or((rest, ""));
        if prefix.contains('/') || suffix.contains('[') || prefix.len() + suffix.len() > 255 {
            return None;
        }
        if ranges.is_empty() {
            names.push(prefix.to_owned());
        }
        for range in ranges.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, numbers) =
                (first.len().min(16), first.parse::<u32>().ok()?..=last.parse().ok()?);
            let room = (MAX_LISTED_HOSTS + 1).saturating_sub(names.len());
            names.extend(
                numbers.take(room).map(|number| format!("{prefix}{number:0width$}{suffix}")),
            );
        }
        list = rest;
    }
    (1..=MAX_LISTED_HOSTS).contains(&names.len()).then_some(names)
}
