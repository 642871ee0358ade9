//! How fast a replay is beside AccaSim, and how its cost grows with the jobs.
//!
//! `accasim` needs `$TOPCLUSTER_CORPUS`, and in `$ACCASIM_PYTHON` a Python that has AccaSim.

use std::error::Error;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufWriter, Write as _};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use topcluster_replay::{
    Model, Overrides, ReadOptions, Results, Scenario, Trace, generate_trace, replay,
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const PREFIX_JOBS: usize = 10_000;
/// Its start-up is not timed, and it writes no schedule.
const ACCASIM: &str = "
import collections, collections.abc, time
collections.Mapping = collections.abc.Mapping
from accasim.base.allocator_class import FirstFit
from accasim.base.scheduler_class import FirstInFirstOut
from accasim.base.simulator_class import Simulator
simulator = Simulator('log.swf', 'site.json', FirstInFirstOut(FirstFit()), RESULTS_FOLDER_PATH='out',
                      scheduling_output=False, show_statistics=False)
start = time.perf_counter()
simulator.start_simulation()
print(simulator.dispatched_jobs, time.perf_counter() - start)
";
const HOSTS: u32 = 10_000;
const CORES_PER_HOST: u32 = 32;
const LARGE_SITE: &str = "
[jobs]
systems = { a = 1, b = 1 }
[catalogue]
count = 50
zipf = 1.0
smallest_mib = 10
largest_mib = 5000
[cache]
room_on_host_share = 0.2
";

fn main() -> Outcome {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    let directory = tempfile::tempdir()?;
    if is_chosen("scale") {
        scale(directory.path())?;
    }
    if is_chosen("accasim") {
        beside_accasim(directory.path())?;
    }
    Ok(())
}

/// With the time for reading the log.
fn timed(log: &Path, scenario: Scenario, model: Model) -> Outcome<(Results, f64)> {
    let start = Instant::now();
    let trace = Trace::read(&[log.into()], &ReadOptions::default())?;
    let overrides = Overrides { models: vec![model], ..Overrides::default() };
    Ok((replay(trace, scenario.with(overrides), |_, _| {})?, start.elapsed().as_secs_f64()))
}

fn variable(name: &str) -> Outcome<PathBuf> {
    Ok(std::env::var_os(name).ok_or(format!("${name} is not set"))?.into())
}

fn beside_accasim(directory: &Path) -> Outcome {
    let log = variable("TOPCLUSTER_CORPUS")?.join("traces/LANL-CM5-1994-4.1-cln.swf.gz");
    let (results, seconds) = timed(&log, Scenario::default().on_cores(1024, 32), Model::Ideal)?;
    let jobs = &results.trace.jobs;
    let mut prefix = String::new();
    for (id, job) in (1..).zip(&jobs[..PREFIX_JOBS]) {
        let (submit, run, cores) = (job.submit, job.run, job.cores);
        writeln!(prefix, "{id} {submit} 0 {run} {cores} -1 1 {cores} {run} 1 1 1 1 1 1 1 -1 -1")?;
    }
    fs::write(directory.join("log.swf"), prefix)?;
    let site = r#"{"groups": {"host": {"core": 32, "mem": 1000000}}, "resources": {"host": 32}}"#;
    fs::write(directory.join("site.json"), site)?;
    let mut python = Command::new(variable("ACCASIM_PYTHON")?);
    let output = python.args(["-c", ACCASIM]).current_dir(directory).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let last_line = printed.lines().last().unwrap_or_default();
    let theirs = last_line.strip_prefix(&format!("{PREFIX_JOBS} ")).ok_or_else(|| {
        format!(
            "AccaSim did not run all jobs: {printed}{}",
            String::from_utf8_lossy(&output.stderr)
        )
    })?;
    let (ours, theirs) = (jobs.len() as f64 / seconds, PREFIX_JOBS as f64 / theirs.parse::<f64>()?);
    println!("ideal:   {ours:.0} jobs a second on all {} jobs of the CM-5 log", jobs.len());
    println!("AccaSim: {theirs:.0} jobs a second on the first {PREFIX_JOBS}");
    println!("ratio:   {:.0}", ours / theirs);
    Ok(())
}

fn scale(directory: &Path) -> Outcome {
    let (log, scenario) = (directory.join("generated.swf"), directory.join("large.toml"));
    fs::write(&scenario, LARGE_SITE)?;
    let cores = HOSTS * CORES_PER_HOST;
    let scenario = Scenario::load(&scenario)?.on_cores(cores, CORES_PER_HOST);
    let mut times = Vec::new();
    for jobs in [100_000, 1_000_000] {
        let mut file = BufWriter::new(File::create(&log)?);
        generate_trace(&mut file, jobs, cores, 0)?;
        file.flush()?;
        let (results, seconds) = timed(&log, scenario.clone(), Model::Hybrid)?;
        let summary = &results.models[0].summary;
        println!(
            "hybrid: {} jobs on {HOSTS} hosts in {seconds:.1} s, {:.1}% of them in VMs",
            summary.jobs,
            summary.mean.virtual_share * 100.0
        );
        times.push(seconds);
    }
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak_mib = peak.ok_or("no VmHWM")?.trim().parse::<u64>()? >> 10;
    println!("ratio:  {:.1}", times[1] / times[0]);
    println!("memory: {peak_mib} MiB at the peak");
    Ok(())
}
