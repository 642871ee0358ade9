//! The commands on jobs at a site.

use std::io;
use std::process::ExitCode;

use reqwest::Method;
use topcluster_api::{
    Accepted, Explanation, JobNode, JobPage, JobRef, JobState, JobStatus, Problem, Resumable,
    Seconds, SweepSummary,
};
use topcluster_model::clock::spelt;
use topcluster_model::{NodeKind, Stream, VmUsage};

use crate::client::{Body, Client, ClientError, escaped, path_of};
use crate::error::Result;
use crate::follow;
use crate::output::{Format, listed, note, printable, word};

#[derive(clap::Args)]
pub(crate) struct Logs {
    id: JobRef,
    /// Keep printing until the job has ended
    #[arg(short, long)]
    follow: bool,
    /// Print what the applications' ADDL steps printed instead
    #[arg(long, conflicts_with = "follow")]
    deploy: bool,
    /// Print the end of its VMs' consoles instead
    #[arg(long, conflicts_with_all = ["follow", "deploy"])]
    console: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Explain {
    id: Option<JobRef>,
    /// The job behind this job of Slurm or PBS
    #[arg(long, value_name = "ID")]
    scheduler_id: Option<String>,
}

pub(crate) fn how_obtained(node: &JobNode) -> String {
    if node.cloned { "cloned".into() } else { word(node.obtained) }
}

/// The payload's exit code, or 1 if the job has none.
pub(crate) fn exit_code(status: &JobStatus) -> ExitCode {
    status.exit_code.unwrap_or(1).into()
}

/// Prints a new job's id or, when asked to wait, its output and how it went.
pub(crate) async fn report(
    client: &Client,
    accepted: &Accepted,
    wait: bool,
    format: Format,
) -> Result<ExitCode> {
    if !wait {
        format.print(accepted, |accepted| format!("Submitted job {}", accepted.id))?;
        return Ok(ExitCode::SUCCESS);
    }
    report_end(&follow::to_end(client, accepted.id, format).await?, format)
}

pub(crate) fn report_end(status: &JobStatus, format: Format) -> Result<ExitCode> {
    match format {
        Format::Json => format.print(status, describe)?,
        Format::Text => note(describe(status)),
    }
    Ok(exit_code(status))
}

pub(crate) async fn status(client: &Client, wanted: &JobRef, format: Format) -> Result<()> {
    let job = client.find(wanted).await?;
    crate::output::warn(job.warnings.iter().filter(|_| format == Format::Text));
    if matches!(wanted, JobRef::Either { .. }) && !job.adopted {
        let other = JobRef::Scheduler(wanted.to_string());
        if client.find(&other).await.is_ok_and(|other| other.adopted) {
            note(format_args!(
                "note: the scheduler's job {wanted} is another; it is `{other}` here"
            ));
        }
    }
    Ok(format.print(&job, describe)?)
}

impl Explain {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let id = match self.id {
            Some(id) => id,
            None => {
                let wanted = self.scheduler_id.unwrap_or_default();
                let page: JobPage =
                    client.get(&format!("/jobs?scheduler_id={}", escaped(&wanted))).await?;
                let message =
                    format!("there is no job that you may see behind the scheduler's job {wanted}");
                page.jobs.first().ok_or(ClientError::BadInput(Problem::at(0, message)))?.id.into()
            }
        };
        let explanation: Explanation = client.get(&format!("{}/explanation", path_of(&id))).await?;
        let text = |it: &Explanation| {
            format!("Job {} is {}.\n{}", it.label, word(it.state), it.reasons.join("\n"))
        };
        Ok(format.print(&explanation, text)?)
    }
}

pub(crate) async fn wait(client: &Client, ids: &[JobRef], format: Format) -> Result<ExitCode> {
    let mut ended = Vec::new();
    for id in ids {
        ended.push(follow::wait(client, client.find(id).await?.id).await?);
    }
    format.print(&ended, |ended| ended.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
    Ok(ended.iter().find(|job| job.exit_code != Some(0)).map_or(ExitCode::SUCCESS, exit_code))
}

pub(crate) async fn set_held(
    client: &Client,
    id: &JobRef,
    held: bool,
    format: Format,
) -> Result<()> {
    let method = if held { Method::PUT } else { Method::DELETE };
    client.send(method, &format!("{}/hold", path_of(id)), Body::none()).await?;
    Ok(format.done(format_args!("Job {id} is {}", if held { "held" } else { "released" }))?)
}

impl Logs {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let Self { id, follow, deploy, console } = self;
        let id = client.find(&id).await?.id;
        match format {
            Format::Text if deploy || console => {
                let stream = if deploy { Stream::Deploy } else { Stream::Console };
                follow::copy_log(client, id, stream, false, io::stdout()).await
            }
            Format::Text => follow::output(client, id, follow, format).await,
            Format::Json => {
                let mut logs = serde_json::Map::new();
                for stream in [Stream::Stdout, Stream::Stderr, Stream::Deploy, Stream::Console] {
                    let mut bytes = Vec::new();
                    follow::copy_log(client, id, stream, follow, &mut bytes).await?;
                    logs.insert(stream.to_string(), String::from_utf8_lossy(&bytes).into());
                }
                Ok(format.print(&logs, |_| String::new())?)
            }
        }
    }
}

fn describe(job: &JobStatus) -> String {
    let state = word(job.state);
    let detail = match job.detail.strip_prefix(&state) {
        Some(rest) if rest.is_empty() || job.cancelled_by.is_some() => rest.into(),
        _ => format!(": {}", job.detail),
    };
    let mut lines = vec![format!("job {} ({}) {state}{detail}", job.label, printable(&job.name))];
    if let Some(placeholder) = job.placeholder.as_ref().filter(|_| !job.adopted) {
        let mut line = format!("  scheduler  job {placeholder}");
        line.extend(job.inner_job.as_ref().map(|id| format!(", inner job {id}")));
        line.extend((job.attempts > 1).then(|| format!(", attempt {}", job.attempts)));
        lines.push(line);
    }
    if let Some(SweepSummary { members, first, .. }) = job.sweep {
        lines.push(format!("  members    jobs {first} to {}", first.0 + members - 1));
    }
    if let Some(array) = job.member_of {
        let index = job.index.map(|index| format!(", index {index}")).unwrap_or_default();
        lines.push(format!("  member of  sweep {array}{index}, as job {}", job.id));
    }
    lines.extend(job.image.iter().map(|image| format!("  image      {}", printable(image))));
    lines.extend(job.root.then(|| "  runs as    root in its VMs".into()));
    if !job.applications.is_empty() {
        lines.push(format!("  apps       {}", printable(&job.applications.join(", "))));
    }
    lines.extend(job.nodes.iter().map(|node| format!("  node       {}", describe_node(node))));
    let Seconds { queued, obtain, deploy, start, run } = job.seconds;
    lines.push(format!(
        "  seconds    queued {queued:.2}, obtain {obtain:.2}, deploy {deploy:.2}, start {start:.2}, run {run:.2}"
    ));
    lines.extend(job.resumable.as_ref().map(|it| describe_checkpoints(job.checkpoints, it)));
    lines.extend(describe_prediction(job));
    lines.join("\n")
}

fn describe_checkpoints(count: u32, resumable: &Resumable) -> String {
    let (used, total) = (spelt(resumable.used_seconds), spelt(resumable.total_seconds));
    let mut line = format!(
        "  resumable  has run {used} of {total}; {count} checkpoint{}",
        if count == 1 { "" } else { "s" }
    );
    line.extend(resumable.last.as_ref().map(|last| {
        format!(
            ", the last of {} MiB at {}",
            last.size_mib,
            humantime::format_rfc3339_seconds(last.saved)
        )
    }));
    line
}

fn describe_node(node: &JobNode) -> String {
    let cores = format!("{} core{}", node.cores, if node.cores == 1 { "" } else { "s" });
    let place = match node.kind {
        NodeKind::Physical => "bare metal".into(),
        NodeKind::Virtual => {
            format!("{} {} VM on {}", how_obtained(node), listed(&node.image), node.host)
        }
    };
    let installed = node.installed.iter().map(|app| {
        format!(", {} {}", if app.built { "built" } else { "unpacked" }, app.application)
    });
    let usage = node.usage.map(describe_usage).unwrap_or_default();
    format!("{}: {place}, {cores}{}{usage}", node.name, installed.collect::<String>())
}

fn describe_usage(usage: VmUsage) -> String {
    let VmUsage { cpu_seconds, peak_memory_mib, oom_kills, disk_filled } = usage;
    let disk = if disk_filled { "; its disk filled up" } else { "" };
    let kills = match oom_kills {
        0 => String::new(),
        1 => ", 1 out-of-memory kill".into(),
        _ => format!(", {oom_kills} out-of-memory kills"),
    };
    format!("; used {cpu_seconds:.1} s of CPU, at most {peak_memory_mib} MiB{kills}{disk}")
}

fn describe_prediction(job: &JobStatus) -> Option<String> {
    let (prediction, run) = (job.prediction?, job.seconds.run);
    let predicted = prediction.seconds;
    let plural = if prediction.processes == 1 { "" } else { "s" };
    let mut line =
        format!("  predicted  run {predicted:.2} with {} rank{plural}", prediction.processes);
    line.extend(prediction.deadline.map(|deadline| format!(", deadline {deadline}")));
    if job.state == JobState::Completed && predicted > 0.0 {
        line += &format!("; actual {run:.2} ({:+.0}%)", (run / predicted - 1.0) * 100.0);
    }
    line.extend(prediction.overrun.then_some("; OVERRUN"));
    let is_late = prediction.deadline.is_some_and(|deadline| run > deadline);
    line.extend(is_late.then_some("; past its deadline"));
    Some(line)
}
