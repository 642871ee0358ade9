//! A trace, and how the records of any log format become its jobs.

use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::field::Origin;
use crate::skip::{Skip, Skipped};

/// The jobs that ran, in order of submission.
#[derive(Debug, Default)]
pub struct Trace {
    pub source: PathBuf,
    pub format: &'static str,
    pub jobs: Vec<TraceJob>,
    pub users: Vec<String>,
    pub(crate) origins: Vec<Origin>,
    /// Whether it is `sacct`'s own table, which cuts long names short.
    pub(crate) is_aligned: bool,
    pub skipped: Skipped,
}

/// Times are in seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct TraceJob {
    pub id: Box<str>,
    /// An index into [`Trace::users`], where an unknown user has an empty name.
    pub user: u32,
    /// An index into the trace's origins.
    pub(crate) origin: u32,
    pub submit: f64,
    pub run: f64,
    pub requested: Option<f64>,
    pub recorded_wait: Option<f64>,
    pub cores: u32,
}

impl Trace {
    pub(crate) fn work(&self) -> f64 {
        self.jobs.iter().map(TraceJob::work).sum()
    }
}

impl TraceJob {
    /// In core-seconds.
    pub(crate) fn work(&self) -> f64 {
        self.run * f64::from(self.cores)
    }
}

/// A job as a log records it, before it is known to be usable.
#[derive(Default)]
pub(super) struct Record<'a> {
    pub(super) id: &'a str,
    pub(super) user: &'a str,
    pub(super) group: &'a str,
    pub(super) account: &'a str,
    pub(super) partition: &'a str,
    pub(super) submit: Option<f64>,
    pub(super) wait: Option<f64>,
    pub(super) run: Option<f64>,
    pub(super) requested: Option<f64>,
    pub(super) cores: Option<f64>,
}

#[derive(Default)]
pub(super) struct Collector {
    pub(super) trace: Trace,
    user_numbers: FxHashMap<String, u32>,
    /// By the names, with line ends between them.
    origin_numbers: FxHashMap<String, u32>,
    /// The id, submit time and wait of each job that `add_once` has seen, in any file.
    seen: FxHashSet<(Box<str>, Option<u64>, Option<u64>)>,
}

impl Collector {
    pub(super) fn skip(&mut self, reason: Skip) {
        self.trace.skipped.add(reason, 1);
    }

    pub(super) fn add_once(&mut self, record: &Record<'_>) {
        let [submit, wait] = [record.submit, record.wait].map(|time| time.map(f64::to_bits));
        let is_new = self.seen.insert((record.id.into(), submit, wait));
        if is_new { self.add(record) } else { self.skip(Skip::Duplicate) }
    }

    pub(super) fn add(&mut self, record: &Record<'_>) {
        let positive = |value: Option<f64>| value.filter(|value| *value > 0.0);
        let Some(run) = positive(record.run) else { return self.skip(Skip::NoRunTime) };
        let Some(cores) = positive(record.cores) else { return self.skip(Skip::NoCores) };
        let Some(submit) = record.submit.filter(|submit| *submit >= 0.0) else {
            return self.skip(Skip::NoSubmitTime);
        };
        let user = self.user_numbers.get(record.user).copied().unwrap_or_else(|| {
            let number = self.trace.users.len() as u32;
            self.trace.users.push(record.user.into());
            self.user_numbers.insert(record.user.into(), number);
            number
        });
        let names = [record.user, record.group, record.account, record.partition];
        let origin = *self.origin_numbers.entry(names.join("\n")).or_insert_with(|| {
            self.trace.origins.push(names.map(Into::into));
            self.trace.origins.len() as u32 - 1
        });
        self.trace.jobs.push(TraceJob {
            id: record.id.into(),
            user,
            origin,
            submit,
            run,
            requested: positive(record.requested),
            recorded_wait: record.wait.filter(|wait| *wait >= 0.0),
            cores: cores.ceil() as u32,
        });
    }
}
