//! `topcluster check`.

use std::path::PathBuf;

use serde::Serialize;
use topcluster_jsdl::JobDescription;
use topcluster_model::Shape;
use topcluster_server::views::Problem;

use crate::error::CliError;
use crate::job_file::{JobFile, JobOptions};
use crate::output::{Format, printable, word};

#[derive(clap::Args)]
pub(crate) struct Check {
    /// A JSDL document, a batch script or JSON
    file: PathBuf,
    #[command(flatten)]
    options: JobOptions,
}

#[derive(Serialize)]
struct Report {
    /// After sweeps.
    jobs: u64,
    first: Summary,
    /// With what would make a site refuse the job.
    warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct Summary {
    name: Option<String>,
    executable: Option<String>,
    arguments: Vec<String>,
    application: Option<String>,
    os: Option<String>,
    /// Absent if the cores may lie anywhere.
    nodes: Option<u32>,
    cores: u64,
    memory_mib: Option<u64>,
    wall_time_s: Option<u64>,
}

pub(crate) fn execute(Check { file, options }: &Check, format: Format) -> Result<(), CliError> {
    let mut file = JobFile::open(file, options)?;
    let document = file.read()?;
    let job = document.first();
    let refusals = job
        .unsupported
        .iter()
        .map(|note| (note.line, format!("{} (a site would refuse the job)", note.value)));
    let remarks = document.warnings.iter().map(|note| (note.line, note.value.clone()));
    let mut warnings: Vec<_> =
        refusals.chain(remarks).map(|(line, text)| Problem::at(line, text)).collect();
    warnings.sort_by_key(|warning| warning.line);
    file.warn(&warnings);
    let report = Report { jobs: document.job_count(), first: summary(job), warnings };
    Ok(format.print(&report, |report| text(report, job))?)
}

fn summary(job: &JobDescription) -> Summary {
    let resources = &job.resources;
    let application =
        job.application.as_ref().map(|application| match &application.value.version {
            Some(version) => format!("{}/{version}", application.value.name),
            None => application.value.name.clone(),
        });
    Summary {
        name: job.name.clone(),
        executable: job.command.executable.clone(),
        arguments: job.command.arguments.clone(),
        application,
        os: resources.os.as_ref().map(|os| os.value.clone()),
        nodes: match resources.shape.value {
            Shape::Nodes { nodes, .. } => Some(nodes),
            Shape::Cores(_) => None,
        },
        cores: resources.shape.value.total_cores(),
        memory_mib: resources.memory_mib.map(|memory| memory.value),
        wall_time_s: resources.wall_time.map(|time| time.value.as_secs()),
    }
}

fn text(Report { jobs, first, .. }: &Report, job: &JobDescription) -> String {
    let words = first.executable.iter().chain(&first.arguments).map(String::as_str);
    let unit = if first.nodes.is_some() { "node" } else { "core" };
    let wall_time = job.resources.wall_time.map(|time| humantime::format_duration(time.value));
    let fields = [
        ("jobs", Some(jobs.to_string())),
        ("name", first.name.clone()),
        ("command", shlex::try_join(words).ok().filter(|command| !command.is_empty())),
        ("application", first.application.clone()),
        ("system", first.os.clone()),
        ("node kind", job.resources.node_kind.map(|kind| word(kind.value))),
        ("nodes", first.nodes.map(|nodes| nodes.to_string())),
        ("cores", Some(first.cores.to_string())),
        ("memory", first.memory_mib.map(|mib| format!("{mib} MiB for each {unit}"))),
        ("wall time", wall_time.map(|time| time.to_string())),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!("{label:<12} {}", printable(&value?)))
    };
    fields.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}
