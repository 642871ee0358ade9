//! Jobs, as `squeue` lists them.

use crate::commands::Client;
use crate::error::{Result, unanswered};
use crate::owner::Owner;

pub(super) type Field<R> = (&'static str, fn(&mut R) -> &mut String);

const FIELDS: [Field<Row>; 13] = [
    ("JobArrayID", |row| &mut row.id),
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
    list(client, &[format!("--user={}", owner.uid)], &FIELDS, |outcome| outcome).await
}

/// `excuse` may turn a failure of squeue into an empty list.
pub(super) async fn list<R: Default>(
    client: &Client,
    options: &[String],
    fields: &[Field<R>],
    excuse: fn(Result<String>) -> Result<String>,
) -> Result<Vec<R>> {
    // A comment can hold any separator that its author knows, so this one is new every time,
    // and passed in the environment, which `ps` does not show.
    let random = getrandom::u64().map_err(|error| unanswered(error.to_string()))?;
    let separator = format!("<{random:x}>");
    let format = Vec::from_iter(fields.iter().map(|(name, _)| format!("{name}:{separator}")));
    let squeue = client.call("squeue").args(["--noheader", "--all", "--states=all"]).args(options);
    let squeue = squeue.env("SQUEUE_FORMAT2", &format.join(",")).env("SLURM_TIME_FORMAT", "%s");
    parse(&excuse(squeue.run().await)?, &separator, fields)
}

fn parse<R: Default>(output: &str, separator: &str, fields: &[Field<R>]) -> Result<Vec<R>> {
    let values: Vec<_> = output.split(separator).collect();
    let jobs = values.chunks_exact(fields.len());
    // A job that is missed would count as ended, so a partial answer must be an error.
    if !matches!(jobs.remainder(), [end] if end.trim().is_empty()) {
        return Err(unanswered("squeue's output is cut short or not in the format asked for"));
    }
    let row = |values: &[&str]| {
        let mut row = R::default();
        for ((_, field), value) in fields.iter().zip(values) {
            *field(&mut row) = value.trim().into();
        }
        row
    };
    Ok(jobs.map(row).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_may_hold_line_breaks() {
        let line = |id, comment| {
            format!("{id}<>RUNNING<>None<>n1<>0<>0:00<>1:00<>8<>9<>N/A<>0<>/<>{comment}<>\n")
        };
        let rows = parse(&(line(1, "two\nlines|") + &line(2, "")), "<>", &FIELDS).unwrap();
        let read = Vec::from_iter(rows.iter().map(|row| (&*row.id, &*row.comment)));
        assert_eq!(read, [("1", "two\nlines|"), ("2", "")]);
        assert!(parse("", "<>", &FIELDS).unwrap().is_empty());
    }

    #[test]
    fn output_that_is_cut_short_is_not_an_empty_queue() {
        assert!(parse("1<>RUNN", "<>", &FIELDS).is_err());
        assert!(parse("1 batch job ann R\n", "<>", &FIELDS).is_err());
    }
}
