//! The output of Slurm's `sacct`: delimited or aligned, with any columns in any order.

mod columns;
mod layout;

use std::borrow::Cow;

use columns::{Columns, LastJob, Row};
use layout::Layout;
use rustc_hash::FxHashSet;

use super::{Collector, Skip};

/// Delimiters within one field that are tried before the line is given up.
const MAX_SURPLUS: usize = 64;

/// Each job's id, submit time and wait. Dumps of adjoining periods both list a job that spans them.
pub(super) type Runs = FxHashSet<(Box<str>, Option<u64>, Option<u64>)>;

pub(super) struct Reader {
    layout: Layout,
    columns: Columns,
    /// Absent if the user has named the columns, and perhaps only the first ones.
    header: Option<String>,
    last_job: LastJob,
}

impl Reader {
    pub(super) fn recognise(line: &str, named: &[String]) -> Result<Option<Self>, String> {
        let layout = Layout::of_header(line);
        let mut names = layout.split(line);
        // `--parsable` ends each line with the delimiter.
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        let columns = Columns::new(names);
        let reader = if columns.look_like_a_header() {
            Self { layout, columns, header: Some(line.into()), last_job: LastJob::default() }
        } else if named.is_empty() {
            return Ok(None);
        } else {
            let layout = Layout::of_row(line, named.len()).ok_or_else(|| {
                format!("--columns names {} columns, and this line has fewer", named.len())
            })?;
            Self {
                layout,
                columns: Columns::new(named),
                header: None,
                last_job: LastJob::default(),
            }
        };
        reader.columns.check()?;
        Ok(Some(reader))
    }

    pub(super) fn read(&mut self, line: &str, collector: &mut Collector) -> Result<(), String> {
        if self.header.as_deref() == Some(line) || self.layout.learn_from_rule(line) {
            return Ok(());
        }
        let fields = self.layout.split(line);
        let wanted = self.columns.len();
        if fields.iter().all(|field| field.is_empty()) {
            return Ok(());
        }
        if fields.len() < wanted {
            // Further lines of a script in the last column, as `sbatch --wrap` leaves them.
            let continues = self.columns.free_text().last() == Some(wanted - 1)
                && fields.len() < wanted.div_ceil(2);
            let cause = || format!("expected {wanted} columns, and this line has {}", fields.len());
            return if continues { Ok(()) } else { Err(cause()) };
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

    fn take(&mut self, fields: &[Cow<'_, str>], collector: &mut Collector) -> Result<(), String> {
        let wanted = self.columns.len();
        let may_run_over =
            self.header.is_none() || self.columns.free_text().last() == Some(wanted - 1);
        if !may_run_over && fields[wanted..].iter().any(|field| !field.is_empty()) {
            return Err(format!("expected {wanted} columns, and this line has {}", fields.len()));
        }
        match self.columns.row(fields, &self.last_job)? {
            Row::Step => return Ok(()),
            Row::Skipped(reason) => collector.skip(reason),
            Row::Job(record) => {
                let bits = |time: Option<f64>| time.map(f64::to_bits);
                let run = (record.id.into(), bits(record.submit), bits(record.wait));
                // An aligned table cuts a long id short, and marks it so.
                let is_identified = !record.id.is_empty() && !record.id.ends_with('+');
                if is_identified && !collector.sacct_runs.insert(run) {
                    collector.skip(Skip::Duplicate);
                } else {
                    collector.add(&record);
                }
            }
        }
        self.last_job = self.columns.last_job(fields);
        Ok(())
    }
}
