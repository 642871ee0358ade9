//! `topcluster usage`.

use std::io;
use std::time::SystemTime;

use topcluster_api::Usage;

use crate::client::{Client, query};
use crate::error::Result;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Report {
    /// Count jobs that ended from this day or time on, in UTC
    #[arg(long, value_name = "DATE", value_parser = moment)]
    since: Option<SystemTime>,
    /// And before this one
    #[arg(long, value_name = "DATE", value_parser = moment)]
    until: Option<SystemTime>,
}

pub(crate) fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let time = if text.contains(':') { text.into() } else { format!("{text} 00:00:00") };
    humantime::parse_rfc3339_weak(&time)
        .map_err(|_| "write it as 2026-01-31 or 2026-01-31T18:00:00")
}

impl Report {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let text = |time: Option<_>| time.map(|time| humantime::format_rfc3339(time).to_string());
        let period = query(&[("since", text(self.since)), ("until", text(self.until))]);
        let rows: Vec<Usage> = client.get(&format!("/usage?{period}")).await?;
        match format {
            Format::Json => format.print(&rows, |_| String::new())?,
            Format::Text => write_csv(&rows, io::stdout())?,
        }
        Ok(())
    }
}

fn write_csv(rows: &[Usage], out: impl io::Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    let hours = ["core_hours", "virtual_core_hours", "preparation_core_hours"];
    csv.write_record(["user", "project", "jobs"].into_iter().chain(hours))?;
    for row in rows {
        let names = [&*row.user, row.project.as_deref().unwrap_or_default()].map(inert);
        let hours = [row.core_hours, row.virtual_core_hours, row.preparation_core_hours];
        let hours = hours.map(|hours| format!("{hours:.4}"));
        csv.write_record(names.into_iter().chain([row.jobs.to_string()]).chain(hours))?;
    }
    csv.flush()
}

/// A spreadsheet runs a cell that begins like a formula, and in some languages a semicolon begins
/// a cell.
fn inert(text: &str) -> String {
    let cell = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    crate::output::printable(text).split(';').map(cell).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_name_becomes_a_formula() {
        let names = ["=1+1", " @x", "a;=b", "\t=1", "fluid-flow"];
        assert_eq!(names.map(inert), ["'=1+1", "' @x", "a;'=b", "\\t=1", "fluid-flow"]);
    }
}
