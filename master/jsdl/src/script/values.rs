//! Times, sizes, signals and lists, as the schedulers write them.

use std::time::Duration;

use topcluster_model::setup::TimeWarning;

use crate::limits::MAX_MEMORY_BYTES;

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

/// As Slurm reads it: MiB, unless `K`, `M`, `G` or `T` follows.
pub fn memory_mib(text: &str) -> Option<u64> {
    size_mib(text, 1 << 20)
}

/// Reads a size, and rounds it up to MiB. A bare number counts in `unit` bytes.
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
    let (to_script, may_overlap) = (flags.contains('B'), flags.contains('R'));
    let warning = TimeWarning { signal, ahead, to_script, may_overlap };
    flags.chars().all(|flag| "RB:".contains(flag)).then_some(warning)
}

/// The least and the most of `2`, `2-8`, `2-8:2` or `2,4,8`.
pub(super) fn node_counts(text: &str) -> Option<(u32, u32)> {
    let count = |text: &str| {
        let digits = text.strip_suffix(['k', 'K']);
        let unit = if digits.is_some() { 1024 } else { 1 };
        digits.unwrap_or(text).parse::<u32>().ok()?.checked_mul(unit).filter(|count| *count > 0)
    };
    text.split(',').try_fold((u32::MAX, 0), |(least, most), part| {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (count(first)?, count(last)?);
        let last = last - last.checked_sub(first)? % count(step)?;
        Some((least.min(first), most.max(last)))
    })
}

/// Whether every item of a list such as `gpu:a100:0,shard=0` has the count 0.
pub(super) fn asks_for_no_device(list: &str) -> bool {
    let is_none = |item: &str| {
        let count = item.rsplit([':', '=']).next().unwrap_or(item);
        ["", "none", "cpu"]
            .contains(&&*item.split([':', '=']).next().unwrap_or(item).to_lowercase())
            || count.parse() == Ok(0_u64)
    };
    list.split(',').all(is_none)
}

/// PBS's lists, in which quotes keep a comma within a value.
pub(super) fn list(text: &str) -> Vec<&str> {
    let mut open_quote = None;
    let items = text.split(|c| {
        match open_quote {
            None if c == '"' || c == '\'' => open_quote = Some(c),
            Some(quote) if c == quote => open_quote = None,
            _ => {}
        }
        c == ',' && open_quote.is_none()
    });
    items.map(str::trim_start).filter(|item| !item.is_empty()).collect()
}

pub(super) fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or(inside('"')).unwrap_or(text)
}
