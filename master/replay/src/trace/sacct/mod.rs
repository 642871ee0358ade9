//! The output of Slurm's `sacct`: delimited or aligned, with any columns in any order.

mod columns;
mod layout;

use std::borrow::Cow;

use columns::{Columns, LastJob, Row};
use layout::Layout;

use super::jobs::Collector;
use crate::error::LogError;

/// At most this many delimiters are assumed to lie inside one field of free text.
const MAX_SURPLUS: usize = 64;

pub(super) struct Reader {
    layout: Layout,
    columns: Columns,
    /// The header is `None` if the user has named the columns, perhaps only the first ones.
    header: Option<String>,
    last_job: LastJob,
}

impl Reader {
    pub(super) fn recognise(line: &str, named: &[String]) -> Result<Option<Self>, LogError> {
        let layout = Layout::of_header(line);
        let mut names = layout.split(line);
        // `--parsable` ends each line with the delimiter.
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        let columns = Columns::new(names);
        let (layout, columns, header) = if columns.look_like_a_header() {
            (layout, columns, Some(line.into()))
        } else if named.is_empty() {
            return Ok(None);
        } else {
            let layout = Layout::of_row(line, named.len());
            (layout.ok_or(LogError::FewerColumnsThanNamed(named.len()))?, Columns::new(named), None)
        };
        columns.check()?;
        Ok(Some(Self { layout, columns, header, last_job: LastJob::default() }))
    }

    pub(super) fn read(&mut self, line: &str, collector: &mut Collector) -> Result<(), LogError> {
        if self.header.as_deref() == Some(line) || self.layout.learn_from_rule(line) {
            return Ok(());
        }
        let fields = self.layout.split(line);
        let wanted = self.columns.len();
        if fields.iter().all(|field| field.is_empty()) {
            return Ok(());
        }
        if fields.len() < wanted {
            // `sbatch --wrap` leaves a script in the last column, and its further lines are short.
            let continues = self.columns.free_text().last() == Some(wanted - 1)
                && fields.len() < wanted.div_ceil(2);
            let cause = LogError::ColumnCount { expected: wanted, found: fields.len() };
            return if continues { Ok(()) } else { Err(cause) };
        }
        let outcome = self.take(&fields, collector);
        if outcome.is_ok() {
            return outcome;
        }
        // Some text had the delimiter in it: find the column whose surplus leaves a good row.
        for column in Vec::from_iter(self.columns.free_text()) {
            for surplus in (1..=fields.len() - wanted).take(MAX_SURPLUS) {
                let rejoined = [&fields[..=column], &fields[column + 1 + surplus..]].concat();
                if self.take(&rejoined, collector).is_ok() {
                    return Ok(());
                }
            }
        }
        outcome
    }

    fn take(&mut self, fields: &[Cow<'_, str>], collector: &mut Collector) -> Result<(), LogError> {
        let wanted = self.columns.len();
        let may_run_over =
            self.header.is_none() || self.columns.free_text().last() == Some(wanted - 1);
        if !may_run_over && fields[wanted..].iter().any(|field| !field.is_empty()) {
            return Err(LogError::ColumnCount { expected: wanted, found: fields.len() });
        }
        match self.columns.row(fields, &self.last_job)? {
            Row::Step => return Ok(()),
            Row::Skipped(reason) => collector.skip(reason),
            // An aligned table cuts a long id short, and marks it so.
            Row::Job(job) if job.id.is_empty() || job.id.ends_with('+') => collector.add(&job),
            // Dumps of adjoining periods both list a job that spans them.
            Row::Job(job) => collector.add_once(&job),
        }
        self.last_job = self.columns.last_job(fields);
        collector.trace.is_aligned |= matches!(self.layout, Layout::Aligned(_));
        Ok(())
    }
}
