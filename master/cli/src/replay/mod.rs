//! `topcluster replay`.

mod live;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, value_parser};
use topcluster_replay::{
    Discipline, MAX_CORES, MAX_HOSTS, MAX_SEEDS, Model, Overrides, ReadOptions, Results, Scenario,
    Table, Trace, generate_trace, replay,
};

use crate::client::Client;
use crate::error::{CliError, Result};
use crate::groups::refused;
use crate::output::{Format, progress_bar, table_of};

#[derive(Args)]
#[command(group = ArgGroup::new("site").required(true).multiple(true).args(["cores", "scenario", "live"]))]
pub(crate) struct Replay {
    /// SWF, `sacct` output or PBS accounting: files, plain or gzip, or a directory of them
    #[arg(value_name = "TRACE", required_unless_present = "generate")]
    traces: Vec<PathBuf>,
    /// Simulate equal hosts with this many cores in all
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_CORES.into()))]
    cores: Option<u32>,
    /// With --cores
    #[arg(long, value_name = "N", default_value_t = 32, requires = "cores", value_parser = value_parser!(u32).range(1..))]
    cores_per_host: u32,
    /// The hosts, what jobs need, and what things cost
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Any of ideal, physical, virtual, hybrid, paper and resumable [default: the first four]
    #[arg(long, value_name = "MODEL,...", value_delimiter = ',')]
    model: Vec<Model>,
    /// Also show the site with the jobs resumable that request at least TIME [default: 1h]
    #[arg(long, value_name = "TIME", require_equals = true, value_parser = humantime::parse_duration)]
    resumable: Option<Option<std::time::Duration>>,
    /// fifo or easy [default: fifo]
    #[arg(long)]
    queue: Option<Discipline>,
    /// The only seed, or with --seeds the first [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// How many seeds to average
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SEEDS.into()))]
    seeds: Option<u32>,
    /// Take only the first jobs that ran
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    first: Option<u32>,
    /// The first columns of `sacct` output that has no header
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Count lines that cannot be read as skipped, instead of stopping
    #[arg(long)]
    skip_unreadable: bool,
    /// Write a report with figures
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write a row for each job and model
    #[arg(long, value_name = "FILE.csv")]
    csv: Option<PathBuf>,
    /// Submit the jobs to the master, as sleeps, and compare with a simulation
    #[arg(long, conflicts_with_all = ["cores", "model", "seeds", "resumable"])]
    live: bool,
    /// With --live, divide all times by this
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "live", value_parser = value_parser!(u32).range(1..))]
    speedup: u32,
    /// Print a synthetic SWF trace of this many jobs instead
    #[arg(long, value_name = "JOBS", requires = "cores", conflicts_with_all = ["traces", "scenario", "json", "report", "csv"], value_parser = value_parser!(u32).range(1..=10_000_000))]
    generate: Option<u32>,
}

impl Replay {
    pub(crate) fn execute(self, client: &Client, format: Format) -> Result<()> {
        if let (Some(jobs), Some(cores)) = (self.generate, self.cores) {
            let mut out = BufWriter::new(io::stdout().lock());
            generate_trace(&mut out, jobs, cores, self.seed.unwrap_or(0))?;
            return Ok(out.flush()?);
        }
        let scenario = self.scenario()?;
        let options = ReadOptions { columns: self.columns, skip_unreadable: self.skip_unreadable };
        let trace = Trace::read(&self.traces, &options)?;
        // A path that cannot be written should not cost a whole run.
        let inputs = [&self.traces, self.scenario.as_slice()].concat();
        let report = self.report.as_deref().map(|path| create(path, &inputs)).transpose()?;
        let csv = self.csv.as_deref().map(|path| create(path, &inputs)).transpose()?;
        let results = if self.live {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(live::run(client, trace, scenario, self.speedup.into()))?
        } else {
            let bar = progress_bar("simulations");
            let results = replay(trace, scenario, |done, all| {
                bar.set_length(all as u64);
                bar.set_position(done as u64);
            });
            bar.finish_and_clear();
            results?
        };
        if let Some((path, mut file)) = report {
            file.write_all(results.report().as_bytes()).map_err(CliError::unreadable(path))?;
        }
        if let Some((path, file)) = csv {
            results.write_csv(file).map_err(CliError::unreadable(path))?;
        }
        Ok(format.print(&results, describe)?)
    }

    fn scenario(&self) -> Result<Scenario> {
        let mut scenario =
            self.scenario.as_deref().map(Scenario::load).transpose()?.unwrap_or_default();
        if let Some(cores) = self.cores {
            // The largest sites get larger hosts.
            scenario = scenario.on_cores(cores, self.cores_per_host.max(cores.div_ceil(MAX_HOSTS)));
        }
        if let (Some(file), false) = (&self.scenario, self.live || scenario.has_hosts()) {
            return Err(refused(file)("it lists no `[[hosts]]`; add some, or give --cores"));
        }
        Ok(scenario.with(Overrides {
            models: self.model.clone(),
            queue: self.queue,
            seed: self.seed,
            seeds: self.seeds,
            first_jobs: self.first,
            resumable: self.resumable,
        }))
    }
}

fn create<'a>(path: &'a Path, inputs: &[PathBuf]) -> Result<(&'a Path, File)> {
    let is_input =
        |real: PathBuf| inputs.iter().any(|it| it.canonicalize().is_ok_and(|it| it == real));
    if path.canonicalize().is_ok_and(is_input) {
        return Err(refused(path)("this is an input, and would be overwritten"));
    }
    Ok((path, File::create(path).map_err(CliError::unreadable(path))?))
}

fn describe(results: &Results) -> String {
    let tables = results.tables().chain(results.sweep_table());
    let tables = tables.map(|Table { caption, header, rows, .. }| {
        let caption = caption.map(|caption| format!("{caption}:\n")).unwrap_or_default();
        caption + &table_of(header.iter().map(|name| name.to_uppercase()), rows)
    });
    let mut parts = vec![results.headline()];
    parts.extend(results.answer().map(|sentences| sentences.join("\n")));
    parts.extend(tables);
    parts.extend(Some(results.remarks().join("\n")).filter(|text| !text.is_empty()));
    parts.join("\n\n")
}
