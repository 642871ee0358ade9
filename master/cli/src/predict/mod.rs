//! `topcluster predict`.

mod report;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use topcluster_predict::{
    self as predict, Cause, Counts, MAX_FILE_BYTES, Model, Network, Request, Target, calibrate,
    read_runs,
};

use crate::choices::explained;
use crate::error::{CliError, Result};
use crate::input::read_limited;
use crate::output::{Format, note};
use report::{Calibration, Report};

#[derive(Args)]
pub(crate) struct Predict {
    /// A MetaPL document
    model: PathBuf,
    /// The hosts and their network, in TOML
    #[arg(long, value_name = "FILE")]
    site: PathBuf,
    /// What to choose by [default: cost with a deadline, else time]
    #[arg(long, value_parser = explained(&TARGETS))]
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

const TARGETS: [(&str, Target, &str); 3] = [
    ("time", Target::Time, "The least time"),
    ("efficiency", Target::Efficiency, "The best speed-up for each process"),
    ("cost", Target::Cost, "The fewest core-hours"),
];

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
    /// Prints the best configuration, and exits with a failure if that misses the deadline.
    pub(crate) fn execute(self, format: Format) -> Result<ExitCode> {
        let mut model = read(&self.model, Model::read)?;
        let site = read(&self.site, Network::read)?;
        let mut calibration = None;
        if let Some(file) = &self.runs {
            let runs = read(file, |bytes| read_runs(bytes, &model, &site))?;
            let fit = calibrate(&model, &site, &runs, self.budget);
            let fit = fit.map_err(|error| self.locate(error))?;
            calibration = Some(Calibration::new(&fit, &runs));
            model = fit.model;
        }
        // Apply `--set` after the fit, since a measured run that names no parameters used the
        // document's.
        for (name, value) in &self.set {
            model.set(name, *value).map_err(refused(&self.model))?;
        }
        let outcome = predict::search(&model, &site, &self.request(), self.budget);
        let outcome = outcome.map_err(|error| self.locate(error))?;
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
            target: self.target.unwrap_or(Target::usual(self.deadline.is_some())),
            deadline: self.deadline.map(|deadline| deadline.as_secs_f64()),
            nodes: self.nodes.clone().unwrap_or_default(),
            processes: self.processes.clone().unwrap_or_default(),
            per_node: self.per_node.clone().unwrap_or_default(),
            uniform: self.uniform,
            exclusive: self.exclusive,
        }
    }

    fn locate(&self, error: predict::Error) -> CliError {
        let is_sites = matches!(error.cause, Cause::NothingFits(_));
        refused(if is_sites { &self.site } else { &self.model })(error)
    }
}

fn read<T>(file: &Path, parse: impl FnOnce(&[u8]) -> Result<T, predict::Error>) -> Result<T> {
    parse(&read_limited(file, MAX_FILE_BYTES as u64)?).map_err(refused(file))
}

fn refused(file: &Path) -> impl FnOnce(predict::Error) -> CliError {
    |error| CliError::in_file(file, error.line, error)
}
