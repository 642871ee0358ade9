//! Why a trace or a scenario cannot be replayed.

use std::path::{Path, PathBuf};

use crate::field::Field;
use crate::model::Model;
use crate::skip::Skipped;

const SACCT: &str = "sacct -a -X -P -S 2024-01-01 -o \
                     JobID,User,Group,Account,Partition,Submit,Start,Elapsed,Timelimit,NCPUS,State";
/// A message lists at most this many names.
const MOST_LISTED: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("{}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: std::io::Error },
    #[error("{}:{line}: {cause}", file.display())]
    Log { file: PathBuf, line: usize, cause: LogError },
    #[error("{}:{line}: {cause}", file.display())]
    Scenario { file: PathBuf, line: usize, cause: ScenarioError },
    #[error("{}: no job to replay{}", file.display(), if skipped.total() == 0 { String::new() } else { format!("; skipped: {skipped}") })]
    NoJobs { file: PathBuf, skipped: Skipped },
    #[error(
        "under `{model}`, {jobs} jobs never get the hosts they need; failures are too frequent"
    )]
    Stalled { model: Model, jobs: usize },
    #[error(
        "a live replay takes at most {most} jobs, and this has {jobs}; choose some with --first"
    )]
    TooManyLive { jobs: usize, most: usize },
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(
        "this is not a workload log; expected the Standard Workload Format, `sacct` output (if it \
         has no header, name its columns with --columns) or a PBS accounting log, as plain text or \
         gzip"
    )]
    UnknownFormat,
    #[error("the file is damaged here: {0}")]
    Damaged(std::io::Error),
    #[error("a log's line may have at most {0} MiB")]
    LineTooLong(usize),
    #[error("a trace may have at most {0} jobs")]
    TooManyJobs(usize),
    #[error("{0} (--skip-unreadable passes over such lines)")]
    Skippable(Box<LogError>),
    #[error("{name} is `{text}`, which is not {expected}")]
    Field { name: String, text: String, expected: &'static str },
    #[error("an SWF record has {expected} fields, and this has {found}")]
    SwfFieldCount { expected: usize, found: usize },
    #[error("a PBS accounting record begins `MM/DD/YYYY HH:MM:SS;type;job;`")]
    NotPbsRecord,
    #[error("this `E` record has no `end`")]
    NoPbsEnd,
    #[error("the `sacct` columns lack {}; save them with `{SACCT}`", .0.join(", "))]
    MissingColumns(Vec<&'static str>),
    #[error("--columns names {0} columns, and this line has fewer")]
    FewerColumnsThanNamed(usize),
    #[error("expected {expected} columns, and this line has {found}")]
    ColumnCount { expected: usize, found: usize },
    #[error(
        "the id {0:?} is cut short, and may be a job's or a step's; save the log with `{SACCT}`"
    )]
    TruncatedId(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ScenarioError {
    #[error("a scenario may have at most {0} MiB")]
    TooLarge(u64),
    #[error("{}", .0.message())]
    Toml(Box<toml::de::Error>),
    #[error("a site may have {most} hosts, and this has {hosts}")]
    TooManyHosts { hosts: u64, most: u32 },
    #[error("`{0}` is listed twice")]
    RepeatedApplication(String),
    #[error("there is no host {host}; the {hosts} hosts count from 0")]
    NoSuchHost { host: u32, hosts: u64 },
    #[error("`largest_mib` is less than `smallest_mib`")]
    SizesReversed,
    #[error("give either `room_on_host_share` or `room_on_host_mib`")]
    RoomGivenTwice,
    #[error("`host_every` must be longer than `repair`, and than a minute")]
    FailuresTooFrequent,
    #[error("a sweep may have {0} combinations")]
    SweepTooLarge(usize),
    #[error("a scenario may have {0} rules")]
    TooManyRules(usize),
    #[error("this rule gives neither an `os` nor an `application`")]
    EmptyRule,
    #[error("`{name}` is not among the `[[applications]]`{hint}")]
    UnknownApplication { name: String, hint: String },
    #[error("no `[[hosts]]` have `{name}` as their `os` or among their `images`{hint}")]
    UnknownSystem { name: String, hint: String },
    #[error("{0} (`optional = true` lets the rule pass)")]
    Unmatched(Mismatch),
    #[error(
        "the log has the {field} `{name}` cut short, so this rule cannot tell whether it is meant; \
         save the log with `sacct -P`"
    )]
    CutShort { field: Field, name: String },
}

/// Why a rule, or a name in it, applies to no job.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("the log names no job's {field}{}", if *is_sacct { format!("; save it with `{SACCT}`") } else { String::new() })]
    NoField { field: Field, is_sacct: bool },
    #[error("no job that ran has the {field} `{name}`{hint}")]
    NoName { field: Field, name: String, hint: String },
    #[error("no job meets all of this rule's conditions at once")]
    NoJob,
    #[error(
        "earlier rules, such as that on line {0}, decide for all of this rule's jobs; the first that matches counts"
    )]
    Shadowed(usize),
}

/// The end of a message about a name that is not among the `known`.
pub(crate) fn hint<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut known = Vec::from_iter(known);
    known.sort_by_key(|name| name.parse::<u64>().ok());
    // Any number is near another.
    let is_word = name.contains(char::is_alphabetic);
    if let Some(near) =
        topcluster_spelling::nearest(name, known.iter().copied()).filter(|_| is_word)
    {
        return format!("; did you mean `{}`?", near.escape_debug());
    }
    let listed =
        Vec::from_iter(known.iter().take(MOST_LISTED).map(|it| it.escape_debug().to_string()));
    match known.len().saturating_sub(MOST_LISTED) {
        _ if known.is_empty() => String::new(),
        0 => format!("; known: {}", listed.join(", ")),
        more => format!("; known: {} and {more} more", listed.join(", ")),
    }
}

impl ReplayError {
    pub(crate) fn unreadable(file: &Path) -> impl Fn(std::io::Error) -> Self {
        |cause| Self::Unreadable { file: file.into(), cause }
    }
}
