//! The Standard Workload Format: 18 numbers for each job, -1 where one is unknown.
//!
//! The header is only comments, and its counts are often wrong, so nothing is taken from it.

use super::fields::number;
use super::jobs::{Collector, Record};
use crate::error::LogError;

const FIELDS: usize = 18;

pub(super) fn recognises(line: &str) -> bool {
    line.split_whitespace().take(FIELDS).filter(|field| field.parse::<f64>().is_ok()).count()
        == FIELDS
}

/// Such a line before the first good record is a damaged record, and not a title.
pub(super) fn starts_like_a_record(line: &str) -> bool {
    line.split_whitespace().take(5).filter(|field| field.parse::<f64>().is_ok()).count() >= 3
}

/// Returns how many fields it has filled.
fn fill<'a>(fields: &mut [&'a str], words: impl Iterator<Item = &'a str>) -> usize {
    fields.iter_mut().zip(words).map(|(field, word)| *field = word).count()
}

pub(super) fn read(line: &str, collector: &mut Collector) -> Result<(), LogError> {
    let mut fields = [""; FIELDS];
    let record = line.split(';').next().unwrap_or_default();
    // Splitting at ASCII's spaces is several times as fast, and few logs have others.
    let found = match fill(&mut fields, record.split_ascii_whitespace()) {
        FIELDS if record.is_ascii() => FIELDS,
        _ => fill(&mut fields, record.split_whitespace()),
    };
    match found {
        0 => return Ok(()),
        FIELDS => {}
        found => return Err(LogError::SwfFieldCount { expected: FIELDS, found }),
    }
    let [id, submit, wait, run, allocated, _, _, asked, requested, _, _, user, ..] = fields;
    let [.., group, _, queue, partition, _, _] =
        fields.map(|it| Some(it).filter(|it| !it.starts_with('-')));
    let allocated = number("the number of processors (field 5)", allocated)?;
    let asked = number("the requested number of processors (field 8)", asked)?;
    collector.add(&Record {
        id,
        user: if user == "-1" { "" } else { user },
        group: group.unwrap_or_default(),
        // The format has no accounts, and most logs have only queues.
        account: group.unwrap_or_default(),
        partition: partition.or(queue).unwrap_or_default(),
        submit: Some(number("the submit time (field 2)", submit)?),
        wait: Some(number("the wait time (field 3)", wait)?),
        run: Some(number("the run time (field 4)", run)?),
        requested: Some(number("the requested time (field 9)", requested)?),
        cores: Some(if allocated > 0.0 { allocated } else { asked }),
    });
    Ok(())
}
