//! The `sacct` columns that a replay uses, and what they hold.

use std::borrow::Cow;
use std::time::UNIX_EPOCH;

use crate::error::LogError;
use crate::skip::Skip;
use crate::trace::fields::{bad_field, clock_time, number};
use crate::trace::jobs::Record;

/// Users write these, and `sacct` does not escape its delimiter or a line end in them.
const FREE_TEXT: [&str; 8] = [
    "jobname",
    "comment",
    "constraints",
    "workdir",
    "submitline",
    "admincomment",
    "systemcomment",
    "extra",
];
const USED: [&str; 17] = [
    "jobid",
    "jobidraw",
    "user",
    "uid",
    "state",
    "submit",
    "start",
    "end",
    "elapsed",
    "elapsedraw",
    "timelimit",
    "timelimitraw",
    "ncpus",
    "alloccpus",
    "reqcpus",
    "alloctres",
    "reqtres",
];
/// What `sacct` prints for a time or a limit that a job does not have.
const NOTHING: [&str; 6] = ["", "unknown", "none", "unlimited", "partition_limit", "invalid"];

/// A step's row leaves these blank.
const OF_JOBS_ONLY: [&str; 6] = ["User", "UID", "Group", "Partition", "Timelimit", "TimelimitRaw"];
const STEP_NAMES: [&str; 3] = ["batch", "extern", "interactive"];

/// Parses a field, given its column's name and its text.
type Parse = fn(&str, &str) -> Result<f64, LogError>;

/// Column names in lower case, since `sacct --format` takes any case.
pub(super) struct Columns(Vec<String>);

pub(super) enum Row<'a> {
    Job(Record<'a>),
    Skipped(Skip),
    Step,
}

/// The job that the rows of steps would belong to.
#[derive(Default)]
pub(super) struct LastJob {
    id: String,
    submit: String,
}

impl Columns {
    pub(super) fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        // `JobName%30` sets a width.
        let bare = |name: &str| name.split('%').next().unwrap_or(name).trim().to_ascii_lowercase();
        Self(names.into_iter().map(|name| bare(name.as_ref())).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn look_like_a_header(&self) -> bool {
        let is_name = |name: &String| name.bytes().all(|letter| letter.is_ascii_alphanumeric());
        let used = self.0.iter().filter(|name| USED.contains(&name.as_str())).count();
        used >= 2 && self.0.iter().all(is_name)
    }

    pub(super) fn free_text(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(|at| FREE_TEXT.contains(&self.0[*at].as_str()))
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|column| column.eq_ignore_ascii_case(name))
    }

    pub(super) fn check(&self) -> Result<(), LogError> {
        let has = |name: &str| self.position(name).is_some();
        let cores = ["NCPUS", "AllocCPUS", "ReqCPUS", "AllocTRES", "ReqTRES"];
        let needed = [
            ("Submit", has("Submit")),
            ("Elapsed", has("Elapsed") || has("ElapsedRaw") || has("Start") && has("End")),
            ("NCPUS", cores.into_iter().any(has)),
        ];
        let missing: Vec<_> =
            needed.iter().filter(|(_, has)| !has).map(|(name, _)| *name).collect();
        if missing.is_empty() { Ok(()) } else { Err(LogError::MissingColumns(missing)) }
    }

    fn field<'a>(&self, fields: &'a [Cow<'a, str>], name: &str) -> Option<&'a str> {
        self.position(name).and_then(|at| fields.get(at)).map(|it| &**it)
    }

    fn id<'a>(&self, fields: &'a [Cow<'a, str>]) -> &'a str {
        let ids = ["JobID", "JobIDRaw"].map(|name| self.field(fields, name));
        let whole = ids.into_iter().flatten().find(|id| !id.ends_with('+'));
        whole.or(ids[0]).or(ids[1]).unwrap_or_default()
    }

    pub(super) fn last_job(&self, fields: &[Cow<'_, str>]) -> LastJob {
        let submit = self.field(fields, "Submit").unwrap_or_default().into();
        LastJob { id: self.id(fields).into(), submit }
    }

    /// An aligned table may cut an id off before the dot that marks a step.
    fn is_step(&self, fields: &[Cow<'_, str>], last: &LastJob) -> Result<bool, LogError> {
        let (id, text) = (self.id(fields), |name| self.field(fields, name));
        let Some(beginning) = id.strip_suffix('+').filter(|_| !id.contains('.')) else {
            return Ok(id.contains('.'));
        };
        let mut telling = OF_JOBS_ONLY.into_iter().filter_map(text).peekable();
        if telling.peek().is_some() {
            return Ok(telling.all(str::is_empty));
        }
        if !last.id.starts_with(beginning) {
            return Ok(false);
        }
        // The members of an array were submitted together, and a step when it started.
        let is_later_in_array = beginning.contains('_') && text("Submit") != Some(&last.submit);
        if text("JobName").is_some_and(|name| STEP_NAMES.contains(&name))
            || !last.id.ends_with('+')
            || is_later_in_array
        {
            return Ok(true);
        }
        Err(LogError::TruncatedId(id.into()))
    }

    pub(super) fn row<'a>(
        &self,
        fields: &'a [Cow<'a, str>],
        last: &LastJob,
    ) -> Result<Row<'a>, LogError> {
        let text = |name: &str| self.field(fields, name);
        let value = |name: &str, parse: Parse| {
            let given = text(name).filter(|text| !NOTHING.iter().any(|word| spells(text, word)));
            let parse = |text: &str| {
                parse(name, text).map_err(|cause| match text.ends_with('+') {
                    true => bad_field(name, text, "whole; save the log with `sacct -P`"),
                    false => cause,
                })
            };
            given.map(parse).transpose()
        };
        if self.is_step(fields, last)? {
            return Ok(Row::Step);
        }
        let (submit, start) = (value("Submit", instant)?, value("Start", instant)?);
        let end = value("End", instant)?;
        // The dates are local, so their difference is an hour off when the clocks change.
        let run = (value("ElapsedRaw", number)?.or(value("Elapsed", clock_time)?))
            .or(start.zip(end).map(|(start, end)| end - start));
        let minutes = value("TimelimitRaw", number)?;
        let requested = value("Timelimit", limit)?.or(minutes.map(|minutes| minutes * 60.0));
        let counts: [(_, Parse); 5] = [
            ("NCPUS", count),
            ("AllocCPUS", count),
            ("AllocTRES", cpus_in_tres),
            ("ReqCPUS", count),
            ("ReqTRES", cpus_in_tres),
        ];
        let mut counts =
            counts.into_iter().filter_map(|(name, parse)| value(name, parse).transpose());
        let cores = counts.find(|cores| !matches!(cores, Ok(0.0))).transpose()?;
        let state = text("State").unwrap_or_default();
        if spells(state, "pending") || text("Start").is_some() && start.is_none() {
            return Ok(Row::Skipped(Skip::NeverStarted));
        }
        let lacks_end = state.is_empty() && text("End").is_some() && end.is_none();
        if spells(state, "running") || spells(state, "suspended") || lacks_end {
            return Ok(Row::Skipped(Skip::NotEnded));
        }
        Ok(Row::Job(Record {
            id: self.id(fields),
            user: text("User").or(text("UID")).unwrap_or_default(),
            group: text("Group").or(text("GID")).unwrap_or_default(),
            account: text("Account").unwrap_or_default(),
            partition: text("Partition").unwrap_or_default(),
            submit,
            wait: start.zip(submit).map(|(start, submit)| start - submit),
            run,
            requested,
            cores,
        }))
    }
}

/// Whether `text` is `word` in any case, perhaps cut short with a `+`.
fn spells(text: &str, word: &str) -> bool {
    match text.strip_suffix('+').filter(|beginning| !beginning.is_empty()) {
        Some(beginning) => {
            word.get(..beginning.len()).is_some_and(|it| it.eq_ignore_ascii_case(beginning))
        }
        None => text.eq_ignore_ascii_case(word),
    }
}

/// A limit is whole minutes, so ten days lose nothing as `10-00:00:+`.
fn limit(name: &str, text: &str) -> Result<f64, LogError> {
    let clock = text.strip_suffix('+').and_then(|beginning| beginning.split_once('-'));
    match clock.and_then(|(days, clock)| Some((days, clock.get(.."00:00".len())?))) {
        Some((days, minutes)) => clock_time(name, &format!("{days}-{minutes}:00")),
        None => clock_time(name, text),
    }
}

/// A date's local part, and the seconds that its `+0100`, `-05:00` or `+01` is ahead of UTC.
fn without_offset(text: &str) -> Option<(&str, f64)> {
    let Some(at) = text.rfind(['+', '-']).filter(|at| *at > "2024-03-01".len()) else {
        return Some((text, 0.0));
    };
    let digits = text[at + 1..].replacen(':', "", 1);
    let (hours, minutes) = digits.split_at_checked(2).filter(|_| [2, 4].contains(&digits.len()))?;
    let part = |text: &str, end| format!("0{text}").parse::<u32>().ok().filter(|it| *it < end);
    let seconds = f64::from(part(hours, 24)? * 3600 + part(minutes, 60)? * 60);
    Some((text[..at].trim_end(), if text[at..].starts_with('-') { -seconds } else { seconds }))
}

fn instant(name: &str, text: &str) -> Result<f64, LogError> {
    let (local, ahead) = without_offset(text).unwrap_or_default();
    let date = humantime::parse_rfc3339_weak(local).ok();
    let since_epoch = date.and_then(|date| date.duration_since(UNIX_EPOCH).ok());
    // A small number is a spreadsheet's count of days, and not `SLURM_TIME_FORMAT=%s`.
    let seconds = || number(name, text).ok().filter(|seconds| *seconds > 1e8);
    since_epoch.map(|time| time.as_secs_f64() - ahead).or_else(seconds).ok_or_else(|| {
        let expected = "a date such as 2024-03-01T08:00:00; save the log with \
                        SLURM_TIME_FORMAT=standard, and not through a spreadsheet";
        bad_field(name, text, expected)
    })
}

/// Without `--noconvert`, 2048 may be written `2K`.
fn count(name: &str, text: &str) -> Result<f64, LogError> {
    let (digits, unit) = text.strip_suffix('K').map_or((text, 1.0), |digits| (digits, 1024.0));
    let value = number(name, digits).ok().map(|value| value * unit);
    (value.filter(|value| unit > 1.0 || value.fract() == 0.0).map(f64::round))
        .ok_or_else(|| bad_field(name, text, "a number of cores"))
}

fn cpus_in_tres(name: &str, text: &str) -> Result<f64, LogError> {
    let cpus = text.split(',').find_map(|part| part.strip_prefix("cpu="));
    match cpus {
        None if text.ends_with('+') => Err(bad_field(name, text, "whole")),
        _ => cpus.map_or(Ok(0.0), |cpus| count(name, cpus)),
    }
}
