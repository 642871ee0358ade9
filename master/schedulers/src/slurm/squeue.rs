//! One user's jobs, as `squeue` lists them.

use crate::commands::Client;
use crate::error::{Result, unanswered};
use crate::owner::Owner;

type Field = (&'static str, fn(&mut Row) -> &mut String);

const FIELDS: [Field; 13] = [
    ("JobID", |row| &mut row.id),
    ("State", |row| &mut row.state),
    ("Reason", |row| &mut row.reason),
    ("NodeList", |row| &mut row.hosts),
    ("exit_code", |row| &mut row.status),
    ("TimeUsed", |row| &mut row.time_used),
    ("TimeLimit", |row| &mut row.time_limit),
    ("SubmitTime", |row| &mut row.submitted),
    ("StartTime", |row| &mut row.started),
    ("PreemptTime", |row| &mut row.preempted),
    ("RestartCnt", |row| &mut row.restarts),
    ("WorkDir", |row| &mut row.directory),
    ("Comment", |row| &mut row.comment),
];

#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    pub id: String,
    pub state: String,
    pub reason: String,
    pub hosts: String,
    /// A raw wait status, or from 23.02 on `CODE:SIGNAL`.
    pub status: String,
    pub time_used: String,
    pub time_limit: String,
    pub submitted: String,
    pub started: String,
    pub preempted: String,
    pub restarts: String,
    pub directory: String,
    pub comment: String,
}

/// The controller can filter by a single user. Any other filter loads the whole queue.
pub(super) async fn of(client: &Client, owner: &Owner) -> Result<Vec<Row>> {
    // A comment can hold any separator that its author knows, so this one is new every time,
    // and passed in the environment, which `ps` does not show.
    let random = getrandom::u64().map_err(|error| unanswered(error.to_string()))?;
    let separator = format!("<{random:x}>");
    let output = client
        .call("squeue")
        .args(["--noheader", "--all", "--states=all", &format!("--user={}", owner.uid)])
        .env("SQUEUE_FORMAT2", &FIELDS.map(|(name, _)| format!("{name}:{separator}")).join(","))
        .env("SLURM_TIME_FORMAT", "%s")
        .run()
        .await?;
    parse(&output, &separator)
}

fn parse(output: &str, separator: &str) -> Result<Vec<Row>> {
    let fields: Vec<_> = output.split(separator).collect();
    let (jobs, rest) = fields.as_chunks::<{ FIELDS.len() }>();
    // A job that is missed would count as ended, so a partial answer must be an error.
    if !matches!(rest, [end] if end.trim().is_empty()) {
        return Err(unanswered("squeue's output is cut short or not in the format asked for"));
    }
    let row = |values: &[&str; FIELDS.len()]| {
        let mut row = Row::default();
        for ((_, field), value) in FIELDS.iter().zip(values) {
            *field(&mut row) = value.trim().into();
        }
        row
    };
    Ok(jobs.iter().map(row).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_may_hold_line_breaks() {
        let line = |id, comment| {
            format!("{id}<>RUNNING<>None<>n1<>0<>0:00<>1:00<>8<>9<>N/A<>0<>/<>{comment}<>\n")
        };
        let rows = parse(&(line(1, "two\nlines|") + &line(2, "")), "<>").unwrap();
        let read = Vec::from_iter(rows.iter().map(|row| (&*row.id, &*row.comment)));
        assert_eq!(read, [("1", "two\nlines|"), ("2", "")]);
        assert!(parse("", "<>").unwrap().is_empty());
    }

    #[test]
    fn output_that_is_cut_short_is_not_an_empty_queue() {
        assert!(parse("1<>RUNN", "<>").is_err());
        assert!(parse("1 batch job ann R\n", "<>").is_err());
    }
}
