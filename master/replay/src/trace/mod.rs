//! Workload logs: the Standard Workload Format, Slurm's `sacct` and PBS accounting.

mod fields;
mod generate;
mod jobs;
mod lines;
mod pbs;
mod sacct;
mod swf;

use std::path::{Path, PathBuf};

pub use generate::generate_trace;
use jobs::Collector;
pub use jobs::{Trace, TraceJob};

use crate::error::{LogError, ReplayError};
use crate::skip::Skip;

/// Titles, prompts and the like that may come before a log's first line.
const MAX_PREAMBLE_LINES: usize = 20;
const MAX_JOBS: usize = 50_000_000;

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// For `sacct` output without a header: the names of its first columns.
    pub columns: Vec<String>,
    /// Count a line that cannot be read as skipped, instead of stopping at it.
    pub skip_unreadable: bool,
}

#[derive(Default)]
struct Parser {
    options: ReadOptions,
    collector: Collector,
    /// These outlast a file, since a job may span two.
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
        let mut parser = Parser { options: options.clone(), ..Parser::default() };
        for path in paths {
            for file in files_at(path).map_err(ReplayError::unreadable(path))? {
                parser.read_file(&file)?;
            }
        }
        let mut trace = parser.collector.trace;
        parser.pbs_jobs.count_unfinished(&mut trace.skipped);
        trace.source = paths.first().cloned().unwrap_or_default();
        trace.jobs.sort_by(|a, b| a.submit.total_cmp(&b.submit));
        if trace.jobs.is_empty() {
            return Err(ReplayError::NoJobs { file: trace.source, skipped: trace.skipped });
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

impl Parser {
    fn read_file(&mut self, file: &Path) -> Result<(), ReplayError> {
        let invalid = |line, cause| ReplayError::Log { file: file.into(), line, cause };
        let mut reader = None;
        // Until the format is known, track the first unknown line, the number of unknown lines, and
        // the first that looks like a damaged SWF record.
        let (mut first_unknown, mut unknown, mut damaged) = (None, 0, None);
        lines::for_each(file, |number, line| {
            if reader.is_none() && !line.trim_start().starts_with([';', '#']) {
                let recognised = Reader::recognise(line, &self.options.columns);
                reader = recognised.map_err(|cause| invalid(number, cause))?;
                unknown += usize::from(reader.is_none());
                let first = *first_unknown.get_or_insert(number);
                if unknown > MAX_PREAMBLE_LINES {
                    return Err(invalid(first, LogError::UnknownFormat));
                }
                match (&reader, &damaged) {
                    (None, None) if swf::starts_like_a_record(line) => {
                        damaged = Some((number, line.to_owned()));
                    }
                    (Some(Reader::Swf), Some((number, line))) => self
                        .read_line(&mut Reader::Swf, line)
                        .map_err(|cause| invalid(*number, cause))?,
                    _ => {}
                }
            }
            let Some(reader) = &mut reader else { return Ok(()) };
            self.read_line(reader, line).map_err(|cause| invalid(number, cause))
        })?;
        match (reader, first_unknown) {
            (Some(reader), _) => self.collector.trace.format = reader.format(),
            (None, Some(line)) => return Err(invalid(line, LogError::UnknownFormat)),
            (None, None) => {}
        }
        Ok(())
    }

    fn read_line(&mut self, reader: &mut Reader, line: &str) -> Result<(), LogError> {
        if self.collector.trace.jobs.len() >= MAX_JOBS {
            return Err(LogError::TooManyJobs(MAX_JOBS));
        }
        let outcome = match reader {
            _ if line.starts_with('#') => Ok(()),
            Reader::Swf => swf::read(line, &mut self.collector),
            Reader::Sacct(reader) => reader.read(line, &mut self.collector),
            Reader::Pbs => self.pbs_jobs.read(line, &mut self.collector),
        };
        if outcome.is_err() && self.options.skip_unreadable {
            self.collector.skip(Skip::Unreadable);
            return Ok(());
        }
        outcome.map_err(|cause| LogError::Skippable(cause.into()))
    }
}

impl Reader {
    fn recognise(line: &str, columns: &[String]) -> Result<Option<Self>, LogError> {
        if let Some(reader) = sacct::Reader::recognise(line, columns)? {
            return Ok(Some(Self::Sacct(Box::new(reader))));
        }
        let pbs = pbs::recognises(line).then_some(Self::Pbs);
        Ok(pbs.or(swf::recognises(line).then_some(Self::Swf)))
    }

    fn format(&self) -> &'static str {
        match self {
            Self::Swf => "SWF",
            Self::Sacct(_) => "sacct",
            Self::Pbs => "PBS accounting",
        }
    }
}
