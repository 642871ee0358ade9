//! `topcluster predict`.

mod report;
mod status;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};
use topcluster_predict::{
    self as predict, Cause, Counts, MAX_FILE_BYTES, Model, Request, Site, calibrate, read_runs,
};
use topcluster_server::views::Problem;

use crate::error::CliError;
use crate::output::{Format, note};
use report::{Calibration, Report};
pub(crate) use status::beside_actual;

#[derive(Args)]
pub(crate) struct Predict {
    /// A MetaPL document
    model: PathBuf,
    /// The hosts and their network, in TOML
    #[arg(long, value_name = "FILE")]
    site: PathBuf,
    /// What to choose by [default: cost with a deadline, else time]
    #[arg(long, value_enum)]
    target: Option<Target>,
    /// The longest that the job may run, such as 7200 or 2h
    #[arg(long, value_name = "TIME", value_parser = duration, allow_hyphen_values = true)]
    deadline: Option<Duration>,
    /// How many nodes it may have, such as 8, 2-16, 4- or 2,4,8
    #[arg(long, value_name = "COUNTS", allow_hyphen_values = true)]
    nodes: Option<Counts>,
    /// How many processes in all
    #[arg(long, value_name = "COUNTS", allow_hyphen_values = true)]
    processes: Option<Counts>,
    /// How many processes on each node
    #[arg(long, value_name = "COUNTS", allow_hyphen_values = true)]
    per_node: Option<Counts>,
    /// Give every node the same number of processes, as the master does
    #[arg(long)]
    uniform: bool,
    /// Count all CPUs of a node as used
    #[arg(long)]
    exclusive: bool,
    /// Replace a parameter or a cost of the model
    #[arg(long, value_name = "NAME=NUMBER", value_parser = setting)]
    set: Vec<(String, f64)>,
    /// First fit the model's costs to these measured runs
    #[arg(long, value_name = "FILE")]
    runs: Option<PathBuf>,
    /// How long the search may take, and the fit as well
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    budget: Duration,
    /// Draw the scaling curve
    #[arg(long, value_name = "FILE.svg")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    /// The least time
    Time,
    /// The best speed-up for each process
    Efficiency,
    /// The fewest core-hours
    Cost,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.filter(|time| !time.is_zero()).ok_or("write a positive time, such as 7200, 2h or 1h30m")
}

fn setting(text: &str) -> Result<(String, f64), &'static str> {
    let parts = text.split_once('=');
    let setting =
        parts.and_then(|(name, value)| Some((name.trim().into(), value.trim().parse().ok()?)));
    setting.ok_or("write a name and a number, such as n=4096 or cell=2.5e-9")
}

impl Predict {
    /// Fails, after printing the best that can be had, if that misses the deadline.
    pub(crate) fn execute(self, format: Format) -> Result<ExitCode, CliError> {
        let mut model = read(&self.model, Model::read)?;
        let site = read(&self.site, Site::read)?;
        let mut calibration = None;
        if let Some(file) = &self.runs {
            let runs = read(file, |bytes| read_runs(bytes, &model, &site))?;
            let fit = calibrate(&model, &site, &runs, self.budget);
            let fit = fit.map_err(|error| self.blame(error))?;
            calibration = Some(Calibration::new(&fit, &runs));
            model = fit.model;
        }
        // After the fit, since a run that names no parameters had the document's.
        for (name, value) in &self.set {
            model.set(name, *value).map_err(refused(&self.model))?;
        }
        let outcome = predict::search(&model, &site, &self.request(), self.budget);
        let outcome = outcome.map_err(|error| self.blame(error))?;
        let report = Report::new(&outcome, &site, calibration);
        if let Some(path) = &self.svg {
            std::fs::write(path, report.scaling_curve(self.deadline))
                .map_err(CliError::unreadable(path))?;
        }
        format.print(&report, Report::describe)?;
        if outcome.is_cut_short {
            note("warning: the time budget ended the search; a larger --budget may find better");
        }
        Ok(if outcome.chosen.meets_deadline { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn request(&self) -> Request {
        Request {
            target: match self.target {
                Some(Target::Time) => predict::Target::Time,
                Some(Target::Efficiency) => predict::Target::Efficiency,
                Some(Target::Cost) => predict::Target::Cost,
                None => predict::Target::usual(self.deadline.is_some()),
            },
            deadline: self.deadline.map(|deadline| deadline.as_secs_f64()),
            nodes: self.nodes.clone().unwrap_or_default(),
            processes: self.processes.clone().unwrap_or_default(),
            per_node: self.per_node.clone().unwrap_or_default(),
            uniform: self.uniform,
            exclusive: self.exclusive,
        }
    }

    fn blame(&self, error: predict::Error) -> CliError {
        let is_sites = matches!(error.cause, Cause::NothingFits(_));
        refused(if is_sites { &self.site } else { &self.model })(error)
    }
}

fn read<T>(
    file: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, predict::Error>,
) -> Result<T, CliError> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(CliError::unreadable(file))?;
    parse(&bytes).map_err(refused(file))
}

fn refused(file: &Path) -> impl FnOnce(predict::Error) -> CliError {
    |error| CliError::Document {
        file: file.into(),
        problem: Problem::at(error.line, error.to_string()),
    }
}
