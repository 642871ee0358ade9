//! `topcluster groups`, and the reading that `place` shares with it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use topcluster_api::Problem;
use topcluster_placement::{
    GroupSummary, Grouping, MAX_FILE_BYTES, Measured, Network, ReadError, Summary, Threshold,
    clustered_svg,
};

use crate::client::Client;
use crate::error::{CliError, Result};
use crate::input::read_limited;
use crate::output::{Format, listed, table};

#[derive(Args)]
pub(crate) struct Groups {
    /// `from,to,ms` rows, or a matrix [default: what the site's hosts have measured]
    #[arg(value_name = "SAMPLES.csv")]
    file: Option<PathBuf>,
    /// The most between two neighbours, or `gap`, `mean` or `median` [default: gap]
    #[arg(long, value_name = "MS", allow_negative_numbers = true)]
    threshold: Option<Threshold>,
    /// The most between a node and its group's leader [default: twice the threshold]
    #[arg(long, value_name = "MS", value_parser = milliseconds, allow_negative_numbers = true)]
    group_threshold: Option<f64>,
    /// Print the groups as Slurm's topology.conf
    #[arg(long, conflicts_with = "json")]
    topology: bool,
    /// Draw the matrix, ordered by group
    #[arg(long, value_name = "FILE.svg")]
    svg: Option<PathBuf>,
}

fn milliseconds(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(Threshold::Fixed(latency)) => Ok(latency),
        _ => Err("it must be a number of milliseconds"),
    }
}

impl Groups {
    pub(crate) fn execute(self, client: &Client, format: Format) -> Result<()> {
        let summary = match &self.file {
            Some(file) => self.group(&read(file, Network::read)?, None)?,
            None => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                runtime.block_on(self.of_site(client))?
            }
        };
        if self.topology {
            let source = self.file.as_deref().unwrap_or(Path::new("topology.conf"));
            let text = summary.slurm_topology().map_err(refused(source))?;
            return Ok(io::stdout().write_all(text.as_bytes())?);
        }
        Ok(format.print(&summary, describe)?)
    }

    /// The master's own groups, unless other thresholds are to be tried.
    async fn of_site(&self, client: &Client) -> Result<Summary> {
        let site: Summary = client.get("/groups").await?;
        let is_trial = self.threshold.is_some() || self.group_threshold.is_some();
        if !is_trial && self.svg.is_none() {
            return Ok(site);
        }
        let measured: Measured = client.get("/latencies").await?;
        let regrouped = self.group(&measured.into(), Some(&site))?;
        Ok(if is_trial { regrouped } else { site })
    }

    fn group(&self, network: &Network, site: Option<&Summary>) -> Result<Summary> {
        let site = site.filter(|_| self.threshold.is_none());
        let threshold = self.threshold.or(site.map(|site| Threshold::Fixed(site.threshold)));
        let group_threshold = self.group_threshold.or(site.map(|site| site.group_threshold));
        let grouping =
            Grouping::new(&network.latencies, threshold.unwrap_or_default(), group_threshold);
        if let Some(path) = &self.svg {
            let svg = clustered_svg(network, &grouping, &[]);
            std::fs::write(path, svg).map_err(CliError::unreadable(path))?;
        }
        Ok(Summary::new(network, &grouping))
    }
}

fn describe(summary: &Summary) -> String {
    let row = |group: &GroupSummary| {
        let [latency, power] = [group.mean_latency, group.power].map(|it| listed(it.map(figure)));
        let size = group.nodes.len().to_string();
        [group.leader.to_string(), size, latency, power, listed(&group.nodes)]
    };
    let rows = summary.groups.iter().map(row);
    let groups = if summary.groups.iter().any(|group| group.power.is_some()) {
        table(["LEADER", "SIZE", "MEAN LATENCY", "POWER", "NODES"], rows)
    } else {
        let rows = rows.map(|[leader, size, latency, _, nodes]| [leader, size, latency, nodes]);
        table(["LEADER", "SIZE", "MEAN LATENCY", "NODES"], rows)
    };
    format!(
        "{groups}\n\nThreshold {}, group threshold {}, from {} measured pairs",
        figure(summary.threshold),
        figure(summary.group_threshold),
        summary.measured_pairs,
    )
}

/// Rounds to four significant digits.
pub(crate) fn figure(value: f64) -> String {
    format!("{value:.3e}").parse().unwrap_or(value).to_string()
}

pub(crate) fn read<T>(file: &Path, parse: impl FnOnce(&str) -> Result<T, ReadError>) -> Result<T> {
    let bytes = read_limited(file, MAX_FILE_BYTES)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(refused(file)(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if let Some((before, _)) = text.split_once([char::REPLACEMENT_CHARACTER, '\0']) {
        let line = before.split('\n').count() as u32;
        let message = "this is not UTF-8 text; save it as CSV in UTF-8";
        return Err(CliError::in_file(file, line, message));
    }
    parse(&text).map_err(|error| {
        let mut problem = Problem::at(error.line, error.to_string());
        problem.column = error.column;
        CliError::Document { file: file.into(), problem }
    })
}

pub(crate) fn refused<E: std::fmt::Display>(file: &Path) -> impl FnOnce(E) -> CliError {
    |cause| CliError::in_file(file, 0, cause)
}
