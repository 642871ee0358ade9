//! The `sacct` columns that a replay uses, and what they hold.

use std::borrow::Cow;
use std::time::UNIX_EPOCH;

use crate::trace::fields::{complaint, number, span};
use crate::trace::{Record, Skip};

const COMMAND: &str =
    "sacct -a -X -P -S 2024-01-01 -o JobID,User,Submit,Start,Elapsed,Timelimit,NCPUS,State";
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

/// In lower case, since `sacct --format` takes any.
pub(super) struct Columns(Vec<String>);

pub(super) enum Row<'a> {
    Job(Record<'a>),
    Skipped(Skip),
    Step,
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

    pub(super) fn check(&self) -> Result<(), String> {
        let has = |name: &str| self.position(name).is_some();
        let needed = [
            ("Submit", has("Submit")),
            ("Elapsed", has("Elapsed") || has("ElapsedRaw") || has("Start") && has("End")),
            (
                "NCPUS",
                ["NCPUS", "AllocCPUS", "ReqCPUS", "AllocTRES", "ReqTRES"].into_iter().any(has),
            ),
        ];
        let missing: Vec<_> =
            needed.iter().filter(|(_, has)| !has).map(|(name, _)| *name).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(format!("the `sacct` columns lack {}; save them with `{COMMAND}`", missing.join(", ")))
    }

    pub(super) fn row<'a>(&self, fields: &'a [Cow<'a, str>]) -> Result<Row<'a>, String> {
        let text = |name: &str| self.position(name).and_then(|at| fields.get(at)).map(|it| &**it);
        let value = |name: &str, parse: fn(&str, &str) -> Result<f64, String>| {
            let is_given = |text: &&str| !NOTHING.iter().any(|it| text.eq_ignore_ascii_case(it));
            text(name).filter(is_given).map(|text| parse(name, text)).transpose()
        };
        let id = text("JobID").or(text("JobIDRaw")).unwrap_or_default();
        if id.contains('.') {
            return Ok(Row::Step);
        }
        let (submit, start) = (value("Submit", instant)?, value("Start", instant)?);
        let end = value("End", instant)?;
        // The dates are local, so their difference is an hour off when the clocks change.
        let run = (value("ElapsedRaw", number)?.or(value("Elapsed", span)?))
            .or(start.zip(end).map(|(start, end)| end - start));
        let minutes = value("TimelimitRaw", number)?;
        let requested = value("Timelimit", span)?.or(minutes.map(|minutes| minutes * 60.0));
        let counts = [
            value("NCPUS", count)?,
            value("AllocCPUS", count)?,
            value("AllocTRES", cpus_in_tres)?,
            value("ReqCPUS", count)?,
            value("ReqTRES", cpus_in_tres)?,
        ];
        let state = text("State").unwrap_or_default().to_ascii_uppercase();
        if state == "PENDING" || text("Start").is_some() && start.is_none() {
            return Ok(Row::Skipped(Skip::NeverStarted));
        }
        let lacks_end = state.is_empty() && text("End").is_some() && end.is_none();
        if state == "RUNNING" || state == "SUSPENDED" || lacks_end {
            return Ok(Row::Skipped(Skip::NotEnded));
        }
        Ok(Row::Job(Record {
            id,
            user: text("User").or(text("UID")).unwrap_or_default(),
            submit,
            wait: start.zip(submit).map(|(start, submit)| start - submit),
            run,
            requested,
            cores: counts.into_iter().flatten().find(|cores| *cores > 0.0),
        }))
    }
}

fn instant(name: &str, text: &str) -> Result<f64, String> {
    let date = humantime::parse_rfc3339_weak(text).ok();
    let since_epoch = date.and_then(|date| date.duration_since(UNIX_EPOCH).ok());
    // A small number is a spreadsheet's count of days, and not `SLURM_TIME_FORMAT=%s`.
    let seconds = || number(name, text).ok().filter(|seconds| *seconds > 1e8);
    since_epoch.map(|span| span.as_secs_f64()).or_else(seconds).ok_or_else(|| {
        let expected = "a date such as 2024-03-01T08:00:00; save the log with \
                        SLURM_TIME_FORMAT=standard, and not through a spreadsheet";
        complaint(name, text, expected)
    })
}

/// Without `--noconvert`, 2048 may be written `2K`.
fn count(name: &str, text: &str) -> Result<f64, String> {
    let (digits, unit) = text.strip_suffix('K').map_or((text, 1.0), |digits| (digits, 1024.0));
    let value = number(name, digits).ok().map(|value| value * unit);
    (value.filter(|value| unit > 1.0 || value.fract() == 0.0).map(f64::round))
        .ok_or_else(|| complaint(name, text, "a number of cores"))
}

fn cpus_in_tres(name: &str, text: &str) -> Result<f64, String> {
    let cpus = text.split(',').find_map(|part| part.strip_prefix("cpu="));
    cpus.map_or(Ok(0.0), |cpus| count(name, cpus))
}
