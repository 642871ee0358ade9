//! `topcluster check`.

use serde::Serialize;
use topcluster_api::Problem;
use topcluster_jsdl::JobDescription;
use topcluster_model::{Per, Shape};

use crate::error::{CliError, Result};
use crate::job_file::{JobOptions, Source};
use crate::output::{Format, printable, word};

#[derive(clap::Args)]
pub(crate) struct Check {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    options: JobOptions,
}

#[derive(Serialize)]
struct Report {
    /// How many jobs the document makes, counting each member of an array.
    jobs: u64,
    first: Summary,
    /// These include what would make a site refuse the job.
    warnings: Vec<Problem>,
}

#[derive(Serialize)]
struct Summary {
    name: Option<String>,
    executable: Option<String>,
    arguments: Vec<String>,
    /// With commas between several.
    application: Option<String>,
    os: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    root: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    save_image: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    publish: Vec<u16>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    resumable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_time_s: Option<u64>,
    /// Absent if the cores may lie anywhere.
    nodes: Option<u32>,
    cores: u64,
    memory_mib: Option<u64>,
    /// `node` or `core`.
    memory_per: &'static str,
    wall_time_s: Option<u64>,
}

pub(crate) fn execute(Check { source, options }: &Check, format: Format) -> Result<()> {
    let mut file = source.open(options)?;
    let document = file.read()?;
    let job = document.first();
    let mut warnings = Vec::new();
    for note in &job.unsupported {
        let text = format!("{} (a site would refuse the job)", note.value);
        warnings.push(Problem::at(note.line, text));
    }
    warnings.extend(document.warnings.iter().map(|note| Problem::at(note.line, &*note.value)));
    warnings.sort_by_key(|warning| warning.line);
    file.warn(&warnings);
    let report = Report { jobs: document.job_count(), first: summary(job), warnings };
    format.print(&report, |report| text(report, job))?;
    let refusal = |line| CliError::in_file(&file.path, line, "a site would refuse the job");
    job.unsupported.first().map_or(Ok(()), |note| Err(refusal(note.line)))
}

fn summary(job: &JobDescription) -> Summary {
    let resources = &job.resources;
    let labels = Vec::from_iter(job.applications.iter().map(|it| it.value.to_string()));
    let own = resources.as_written.as_ref();
    let nodes = match own.map_or(resources.shape.value, |own| own.likely) {
        Shape::Nodes { nodes, .. } => Some(nodes),
        Shape::Cores(_) => None,
    };
    let per_node =
        own.filter(|own| own.open.memory_per == Per::Node).and_then(|own| own.memory_mib);
    let is_per_node = per_node.is_some() || resources.shape.value.memory_per() == Per::Node;
    Summary {
        name: job.name.clone(),
        executable: job.command.executable.clone(),
        arguments: job.command.arguments.clone(),
        application: (!labels.is_empty()).then(|| labels.join(",")),
        os: resources.os.as_ref().map(|os| os.value.clone()),
        image: resources.image.as_ref().map(|image| image.value.to_string()),
        root: resources.root.is_some(),
        save_image: job.setup.save_image.clone(),
        publish: job.setup.publish.clone(),
        resumable: resources.resumable.is_some(),
        total_time_s: resources.resumable.and_then(|it| Some(it.value.total_time?.as_secs())),
        nodes,
        cores: own.map_or(resources.shape.value.total_cores(), |own| own.cores),
        memory_mib: per_node.or(resources.memory_mib.map(|memory| memory.value)),
        memory_per: if is_per_node { "node" } else { "core" },
        wall_time_s: resources.wall_time.map(|time| time.value.as_secs()),
    }
}

fn text(Report { jobs, first, .. }: &Report, job: &JobDescription) -> String {
    let words = first.executable.iter().chain(&first.arguments).map(String::as_str);
    let unit = first.memory_per;
    let wall_time = job.resources.wall_time.map(|time| humantime::format_duration(time.value));
    let fields = [
        ("jobs", Some(jobs.to_string())),
        ("name", first.name.clone()),
        ("command", shlex::try_join(words).ok().filter(|command| !command.is_empty())),
        ("application", first.application.clone()),
        ("system", first.os.clone()),
        ("image", first.image.clone()),
        ("runs as", first.root.then(|| "root".into())),
        (
            "resumable",
            first.resumable.then(|| {
                first.total_time_s.map_or("yes".into(), |it| format!("for {it} s in all"))
            }),
        ),
        ("saves", first.save_image.clone()),
        ("publishes", first.publish.iter().map(u16::to_string).reduce(|all, it| all + "," + &it)),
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
