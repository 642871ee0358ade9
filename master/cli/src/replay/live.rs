//! `topcluster replay --live`: submits a trace's jobs at their times, and collects their ends.

use std::time::{Duration, UNIX_EPOCH};

use tokio::time::{Instant, sleep, sleep_until};
use topcluster_api::{Accepted, HostState, HostStatus, JobNode, JobState, JobStatus};
use topcluster_model::JobId;
use topcluster_replay::{LiveHost, LiveNode, LivePlan, Observation, Results, Scenario, Trace};

use crate::client::{Body, Client, ClientError};
use crate::error::{CliError, Result};
use crate::output::{note, printable, progress_bar};
use crate::signals::stop_requested;
use crate::submit::Terms;

/// The master records the jobs' times, so slow polling loses no precision.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn run(
    client: &Client,
    trace: Trace,
    scenario: Scenario,
    speedup: f64,
) -> Result<Results> {
    let mut hosts: Vec<HostStatus> = client.get("/nodes").await?;
    hosts.retain(|host| [HostState::Up, HostState::Asleep].contains(&host.state));
    let plan = LivePlan::new(trace, scenario, hosts.into_iter().map(live_host).collect(), speedup)?;
    let least = humantime::format_duration(Duration::from_secs(plan.least_duration().as_secs()));
    let jobs = plan.jobs().len();
    note(format_args!("Submitting {jobs} jobs, which take at least {least}. Ctrl-C cancels them."));
    let stop = stop_requested()?;
    let mut ids = Vec::new();
    match play(client, &plan, &mut ids, Box::pin(stop)).await {
        Ok(observations) => Ok(plan.compare(&observations)?),
        Err(error) => {
            // Cancel the last first, so that no queued job starts in the place of a cancelled one.
            for id in ids.iter().rev() {
                client.cancel(*id).await?;
            }
            Err(error)
        }
    }
}

/// Stops only between requests, so that `ids` has every job that the master accepted.
async fn play(
    client: &Client,
    plan: &LivePlan,
    ids: &mut Vec<JobId>,
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<Vec<Observation>> {
    let mut unless_stopped = async |pause: tokio::time::Sleep| {
        tokio::select! {
            biased;
            () = &mut stop => Err(CliError::ReplayInterrupted),
            () = pause => Ok(()),
        }
    };
    let (bar, start) = (progress_bar("jobs submitted"), Instant::now());
    bar.set_length(plan.jobs().len() as u64);
    for job in plan.jobs() {
        unless_stopped(sleep_until(start + job.due)).await?;
        let document = Body::bytes("application/xml", job.document.into());
        let accepted = client.post::<Accepted>(&Terms::default().path(), document).await;
        ids.push(accepted.map_err(|error| naming(&job.id, error))?.id);
        bar.inc(1);
    }
    bar.set_message("jobs ended");
    let mut observations = Vec::new();
    while let Some(id) = ids.get(observations.len()) {
        match client.job(*id).await? {
            status if status.state.has_ended() => observations.push(observation(status)),
            _ => unless_stopped(sleep(POLL_INTERVAL)).await?,
        }
        bar.set_position(observations.len() as u64);
    }
    bar.finish_and_clear();
    Ok(observations)
}

fn naming(job: &str, mut error: ClientError) -> ClientError {
    if let ClientError::BadInput(problem) = &mut error {
        problem.message = format!("the site refuses job {}: {}", printable(job), problem.message);
    }
    error
}

fn live_host(host: HostStatus) -> LiveHost {
    LiveHost {
        name: host.name,
        cores: host.cores,
        os: host.os.unwrap_or_default(),
        images: host.images.into_iter().map(|image| image.os).collect(),
        applications: host.applications,
    }
}

fn observation(status: JobStatus) -> Observation {
    let node = |node: JobNode| LiveNode {
        built: node.installed.iter().any(|application| application.built),
        unpacked: node.installed.iter().any(|application| !application.built),
        host: node.host,
        cores: node.cores,
        obtained: node.obtained,
    };
    let seconds = status.seconds;
    Observation {
        completed: status.state == JobState::Completed,
        attempts: status.attempts as u32,
        submitted: status.submitted.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
        queued: seconds.queued,
        obtain: seconds.obtain,
        deploy: seconds.deploy,
        start: seconds.start,
        run: seconds.run,
        nodes: status.nodes.into_iter().map(node).collect(),
    }
}
