//! `topcluster usage`.

use std::io::{self, IsTerminal};
use std::time::SystemTime;

use topcluster_api::{Usage, UsageKey};

use crate::client::{Client, query};
use crate::error::Result;
use crate::output::{Format, table_of};

#[derive(clap::Args)]
pub(crate) struct Report {
    /// Count jobs that ended from this day or time on, in UTC
    #[arg(long, value_name = "DATE", value_parser = moment)]
    since: Option<SystemTime>,
    /// And before this one
    #[arg(long, value_name = "DATE", value_parser = moment)]
    until: Option<SystemTime>,
    /// Give a row for each user, account, image or application, or for several of these
    #[arg(long, value_name = "KEYS", value_delimiter = ',', default_value = "user,account")]
    by: Vec<UsageKey>,
    /// By default a table on a terminal, and CSV in a file or a pipe
    #[arg(long)]
    format: Option<Layout>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Layout {
    Table,
    Csv,
    Json,
}

pub(crate) fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let time = if text.contains(':') { text.into() } else { format!("{text} 00:00:00") };
    humantime::parse_rfc3339_weak(&time)
        .map_err(|_| "write it as 2026-01-31 or 2026-01-31T18:00:00")
}

impl Report {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let text = |time: Option<_>| time.map(|time| humantime::format_rfc3339(time).to_string());
        let by = Vec::from_iter(self.by.iter().map(|key| key.name())).join(",");
        let terms = [("by", Some(by)), ("since", text(self.since)), ("until", text(self.until))];
        let rows: Vec<Usage> = client.get(&format!("/usage?{}", query(&terms))).await?;
        let usual = if io::stdout().is_terminal() { Layout::Table } else { Layout::Csv };
        match (format, self.format.unwrap_or(usual)) {
            (Format::Json, _) | (_, Layout::Json) => {
                Format::Json.print(&rows, |_| String::new())?
            }
            (_, Layout::Table) => format.print(&rows, |rows| as_table(&self.by, rows))?,
            (_, Layout::Csv) => write_csv(&self.by, &rows, io::stdout())?,
        }
        Ok(())
    }
}

fn value(row: &Usage, key: UsageKey) -> Option<&str> {
    match key {
        UsageKey::User => row.user.as_deref(),
        UsageKey::Account => row.project.as_deref(),
        UsageKey::Image => row.image.as_deref(),
        UsageKey::Application => row.application.as_deref(),
    }
}

fn as_table(by: &[UsageKey], rows: &[Usage]) -> String {
    let figures = [
        "JOBS",
        "VM JOBS",
        "CORE-HOURS",
        "BARE METAL",
        "IN VMS",
        "PREPARING",
        "POOLED/VMS",
        "CORE-HOURS SAVED",
    ];
    let header = by.iter().map(|key| key.name().to_uppercase()).chain(figures.map(Into::into));
    let cells = |row: &Usage| {
        let absent = |key| if key == UsageKey::Image { "bare metal" } else { "-" };
        let names = by.iter().map(|key| value(row, *key).unwrap_or(absent(*key)).to_owned());
        let hours = [
            row.core_hours,
            row.physical_core_hours,
            row.virtual_core_hours,
            row.preparation_core_hours,
        ];
        let pool =
            [format!("{}/{}", row.pooled_vms, row.vms), format!("{:.3}", row.saved_core_hours)];
        let jobs = [row.jobs, row.virtual_jobs].map(|count| count.to_string());
        Vec::from_iter(names.chain(jobs).chain(hours.map(|it| format!("{it:.3}"))).chain(pool))
    };
    table_of(header, rows.iter().map(cells))
}

/// The columns have the names of the keys in JSON.
fn write_csv(by: &[UsageKey], rows: &[Usage], out: impl io::Write) -> io::Result<()> {
    let figures = |row: &Usage| {
        let fixed = |figure: f64| format!("{figure:.4}");
        [
            ("jobs", row.jobs.to_string()),
            ("core_hours", fixed(row.core_hours)),
            ("virtual_core_hours", fixed(row.virtual_core_hours)),
            ("preparation_core_hours", fixed(row.preparation_core_hours)),
            ("physical_core_hours", fixed(row.physical_core_hours)),
            ("virtual_jobs", row.virtual_jobs.to_string()),
            ("vms", row.vms.to_string()),
            ("pooled_vms", row.pooled_vms.to_string()),
            ("saved_seconds", fixed(row.saved_seconds)),
            ("saved_core_hours", fixed(row.saved_core_hours)),
        ]
    };
    let mut csv = csv::Writer::from_writer(out);
    let keys = by.iter().map(|key| if *key == UsageKey::Account { "project" } else { key.name() });
    csv.write_record(keys.chain(figures(&Usage::default()).map(|(name, _)| name)))?;
    for row in rows {
        let names = by.iter().map(|key| inert(value(row, *key).unwrap_or_default()));
        csv.write_record(names.chain(figures(row).map(|(_, figure)| figure)))?;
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
