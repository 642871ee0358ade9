//! Workload logs: the Standard Workload Format, Slurm's `sacct` and PBS accounting.

mod fields;
mod generate;
mod lines;
mod pbs;
mod sacct;
mod skip;
mod swf;

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

pub use generate::generate_trace;
use lines::Lines;
pub use skip::{Skip, Skipped};

use crate::ReplayError;

/// Titles, prompts and the like that may come before a log's first line.
const MAX_PREAMBLE_LINES: usize = 20;
const MAX_JOBS: usize = 50_000_000;
const EXPECTED: &str = "this is not a workload log; expected the Standard Workload Format, \
    `sacct` output (if it has no header, name its columns with --columns) or a PBS accounting \
    log, as plain text or gzip";

/// The jobs that ran, in order of submission.
#[derive(Debug, Default)]
pub struct Trace {
    pub source: PathBuf,
    pub format: &'static str,
    pub jobs: Vec<TraceJob>,
    pub users: Vec<String>,
    pub skipped: Skipped,
}

/// Times are in seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct TraceJob {
    pub id: Box<str>,
    /// Into [`Trace::users`], where an unknown user has an empty name.
    pub user: u32,
    pub submit: f64,
    pub run: f64,
    pub requested: Option<f64>,
    pub recorded_wait: Option<f64>,
    pub cores: u32,
}

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// For `sacct` output without a header: the names of its first columns.
    pub columns: Vec<String>,
    /// Count a line that cannot be read as skipped, instead of stopping at it.
    pub skip_unreadable: bool,
}

/// A job as a log tells of it, before it is known to be usable.
#[derive(Default)]
struct Record<'a> {
    id: &'a str,
    user: &'a str,
    submit: Option<f64>,
    wait: Option<f64>,
    run: Option<f64>,
    requested: Option<f64>,
    cores: Option<f64>,
}

#[derive(Default)]
struct Collector {
    trace: Trace,
    user_numbers: FxHashMap<String, u32>,
    /// These outlast a file, since a job may span two and dumps may overlap.
    sacct_runs: sacct::Runs,
    pbs_jobs: pbs::Jobs,
}

enum Reader {
    Swf,
    Sacct(Box<sacct::Reader>),
    Pbs,
}

impl Trace {
    /// Several files make one trace, and a directory stands for the files in it.
    pub fn read(paths: &[PathBuf], options: &ReadOptions) -> Result<Self, ReplayError> {
        let mut collector = Collector::default();
        for path in paths {
            for file in files_at(path).map_err(ReplayError::unreadable(path))? {
                collector.read_file(&file, options)?;
            }
        }
        let Collector { mut trace, pbs_jobs, .. } = collector;
        pbs_jobs.count_unfinished(&mut trace.skipped);
        trace.source = paths.first().cloned().unwrap_or_default();
        trace.jobs.sort_by(|a, b| a.submit.total_cmp(&b.submit));
        if trace.jobs.is_empty() {
            let skipped = trace.skipped.to_string();
            return Err(ReplayError::NoJobs { file: trace.source, skipped });
        }
        Ok(trace)
    }
}

fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.is_file());
    files.sort();
    Ok(files)
}

impl Collector {
    fn read_file(&mut self, file: &Path, options: &ReadOptions) -> Result<(), ReplayError> {
        let invalid = |line, cause| ReplayError::Invalid { file: file.into(), line, cause };
        let mut reader = None;
        // The first line that was not understood, how many there were, and the first like a record.
        let (mut first_strange, mut strange, mut damaged) = (None, 0, None);
        Lines::open(file)?.for_each(|number, line| {
            if reader.is_none() && !line.trim_start().starts_with([';', '#']) {
                reader =
                    Reader::recognise(line, options).map_err(|cause| invalid(number, cause))?;
                strange += usize::from(reader.is_none());
                let first = *first_strange.get_or_insert(number);
                if strange > MAX_PREAMBLE_LINES {
                    return Err(invalid(first, EXPECTED.into()));
                }
                match (&reader, &damaged) {
                    (None, None) if swf::starts_like_a_record(line) => {
                        damaged = Some((number, line.to_owned()));
                    }
                    (Some(Reader::Swf), Some((number, line))) => self
                        .read_line(&mut Reader::Swf, line, options)
                        .map_err(|cause| invalid(*number, cause))?,
                    _ => {}
                }
            }
            let Some(reader) = &mut reader else { return Ok(()) };
            self.read_line(reader, line, options).map_err(|cause| invalid(number, cause))
        })?;
        match (reader, first_strange) {
            (Some(reader), _) => self.trace.format = reader.format(),
            (None, Some(line)) => return Err(invalid(line, EXPECTED.into())),
            (None, None) => {}
        }
        Ok(())
    }

    fn read_line(
        &mut self,
        reader: &mut Reader,
        line: &str,
        options: &ReadOptions,
    ) -> Result<(), String> {
        if self.trace.jobs.len() >= MAX_JOBS {
            return Err(format!("a trace may have at most {MAX_JOBS} jobs"));
        }
        let outcome = match reader {
            _ if line.starts_with('#') => Ok(()),
            Reader::Swf => swf::read(line, self),
            Reader::Sacct(reader) => reader.read(line, self),
            Reader::Pbs => pbs::read(line, self),
        };
        match outcome {
            Err(_) if options.skip_unreadable => self.skip(Skip::Unreadable),
            Err(cause) => {
                return Err(format!("{cause} (--skip-unreadable passes over such lines)"));
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn skip(&mut self, reason: Skip) {
        self.trace.skipped.add(reason, 1);
    }

    fn add(&mut self, record: &Record<'_>) {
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
        self.trace.jobs.push(TraceJob {
            id: record.id.into(),
            user,
            submit,
            run,
            requested: positive(record.requested),
            recorded_wait: record.wait.filter(|wait| *wait >= 0.0),
            cores: cores.ceil() as u32,
        });
    }
}

impl Reader {
    fn recognise(line: &str, options: &ReadOptions) -> Result<Option<Self>, String> {
        if let Some(reader) = sacct::Reader::recognise(line, &options.columns)? {
            return Ok(Some(Self::Sacct(Box::new(reader))));
        }
        Ok(pbs::recognises(line)
            .then_some(Self::Pbs)
            .or(swf::recognises(line).then_some(Self::Swf)))
    }

    fn format(&self) -> &'static str {
        match self {
            Self::Swf => "SWF",
            Self::Sacct(_) => "sacct",
            Self::Pbs => "PBS accounting",
        }
    }
}
