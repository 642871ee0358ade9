//! Finds our jobs, and reads their state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use topcluster_model::{
    AttemptId, JobEnd, JobRole, Obstacle, SchedulerJob, SchedulerJobId, SchedulerJobState,
};

use super::records::{self, Record};
use crate::batch::read_mark;
use crate::commands::Client;
use crate::error::{Result, unanswered};

/// This variable holds a job's mark. It cannot be searched for, but `software` can.
pub(super) const MARK_VARIABLE: &str = "TOPCLUSTER_MARK";
/// How far back the first poll looks for jobs that ended while the master was down.
const FIRST_LOOK: Duration = Duration::from_secs(24 * 3600);
/// Polls overlap by this much, to allow for a difference in the server's clock.
const OVERLAP: Duration = Duration::from_secs(600);
const IDS_PER_CALL: usize = 2000;
const NO_HISTORY: &str = "not configured to maintain job history";
pub(super) const GONE: [&str; 2] = ["Unknown Job Id", "Job has finished"];

/// The value of `software`, a resource that every server has and no scheduler heeds by default.
pub(super) fn software(site: &str) -> String {
    format!("topcluster.{site}")
}

pub(super) fn is_job_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_[]".contains(c))
}

pub(super) fn is_waiting(job: &Record) -> bool {
    ["Q", "H", "W"].contains(&job.get("job_state"))
}

/// Remembers what earlier polls have seen, so that a finished job is fetched only once.
#[derive(Default)]
pub(super) struct Poller {
    last_poll: Option<SystemTime>,
    pub(super) has_history: bool,
    finished: BTreeMap<SchedulerJobId, Option<SchedulerJob>>,
}

impl Poller {
    /// Returns our jobs, and the records of those that have not ended, oldest first.
    pub(super) async fn poll(
        &mut self,
        client: &Client,
    ) -> Result<(Vec<SchedulerJob>, Vec<Record>)> {
        let (site, now) = (&client.site, SystemTime::now());
        let since = self.last_poll.map_or(now - FIRST_LOOK, |last| last.min(now) - OVERLAP);
        let ours = ["-l".into(), format!("software.eq.{}", software(site))];
        // In this order, a job that ends in between is in both lists rather than in neither.
        let mut wanted = ids(&client.call("qselect").args(&ours).run().await?);
        let history = client.call("qselect").args(["-H", "-t", &modified_after(since)]).args(&ours);
        let history = history.env("TZ", "UTC").answer().await?;
        let has_history = !history.mentions(NO_HISTORY);
        let recent: BTreeSet<_> = ids(&history.ignoring(&[NO_HISTORY])?).into_iter().collect();

        self.finished.retain(|id, _| recent.contains(id));
        wanted.retain(|id| !recent.contains(id));
        wanted.extend(recent.into_iter().filter(|id| !self.finished.contains_key(id)));
        let (finished, live): (Vec<_>, _) = stat(client, &wanted, has_history)
            .await?
            .into_iter()
            .partition(|it| it.is("job_state", "F"));
        self.finished.extend(finished.iter().map(|job| (job.name.clone(), read_job(job, site))));
        (self.last_poll, self.has_history) = (Some(now), has_history);
        let reported = live.iter().filter_map(|job| read_job(job, site));
        Ok((self.finished.values().flatten().cloned().chain(reported).collect(), live))
    }
}

pub(super) fn ids(listed: &str) -> Vec<SchedulerJobId> {
    listed.lines().filter(|id| is_job_id(id)).map(Into::into).collect()
}

/// `m.gt.CCYYMMDDhhmm`.
fn modified_after(time: SystemTime) -> String {
    let time = humantime::format_rfc3339_seconds(time).to_string();
    format!("m.gt.{}", time.chars().filter(char::is_ascii_digit).take(12).collect::<String>())
}

/// Those of the jobs that the server knows, in the order given.
pub(super) async fn stat(
    client: &Client,
    ids: &[SchedulerJobId],
    with_history: bool,
) -> Result<Vec<Record>> {
    let mut found = Vec::new();
    for ids in ids.chunks(IDS_PER_CALL) {
        found.extend(ask(client, ids, with_history).await?);
    }
    let mut found = found.into_iter().into_group_map_by(|job| job.name.clone());
    let mut jobs = Vec::new();
    for id in ids {
        let mut records = found.remove(id).unwrap_or_default();
        // A job's variables can hold lines that read like another job.
        if records.len() > 1 {
            records = ask(client, std::slice::from_ref(id), with_history).await?;
        }
        jobs.extend(records.into_iter().next());
    }
    Ok(jobs)
}

async fn ask(client: &Client, ids: &[SchedulerJobId], with_history: bool) -> Result<Vec<Record>> {
    // Without `-E`, qstat asks the server once for each job.
    let qstat = client.call("qstat").args(["-f", "-w", "-E"]).args(with_history.then_some("-x"));
    let answer = qstat.args(ids).answer().await?;
    // qstat then lists nothing, not even live jobs, and exits with 0.
    if answer.mentions(NO_HISTORY) {
        return Err(unanswered("job history was turned off during a poll"));
    }
    Ok(records::parse(&answer.ignoring(&GONE)?, "Job Id: "))
}

pub(super) fn read_job(job: &Record, site: &str) -> Option<SchedulerJob> {
    let mut variables = job.get("Variable_List").split(',').filter_map(|it| it.split_once('='));
    let (role, attempt) = read_mark(variables.find(|(name, _)| *name == MARK_VARIABLE)?.1, site)?;
    read_as(job, role, attempt)
}

pub(super) fn read_as(job: &Record, role: JobRole, attempt: AttemptId) -> Option<SchedulerJob> {
    Some(SchedulerJob {
        attempt,
        role,
        id: job.name.clone(),
        owner: owner(job)?,
        state: state(job),
        restarts: 0,
        is_preempted: false,
        time_limit: records::duration(job.get("Resource_List.walltime")),
        time_used: None,
        exit_code: job.get("Exit_status").parse().ok(),
    })
}

pub(super) fn owner(job: &Record) -> Option<String> {
    Some(job.get("Job_Owner").rsplit_once('@')?.0.into())
}

pub(super) async fn owner_of(client: &Client, id: &str) -> Result<Option<String>> {
    if !is_job_id(id) {
        return Ok(None);
    }
    Ok(ask(client, &[id.into()], false).await?.first().and_then(owner))
}

pub(super) fn state(job: &Record) -> SchedulerJobState {
    let reason = match (job.get("job_state"), job.get("comment")) {
        // A subjob that has ended is `X` while its array goes on.
        ("F" | "X", _) => return SchedulerJobState::Ended(end(job)),
        ("R" | "E" | "S" | "U", _) => return SchedulerJobState::Running,
        ("Q", "") => "queued".into(),
        ("H", "") => "held".into(),
        ("W", "") => "waiting for its start time".into(),
        ("Q" | "H" | "W", comment) => comment.into(),
        (other, comment) => format!("in state {other} {comment}").trim_end().into(),
    };
    SchedulerJobState::Pending { reason, obstacle: Obstacle::Other }
}

/// Negative statuses are PBS's own, from `job.h`.
fn end(job: &Record) -> JobEnd {
    const TERMINATED: &str = "91";
    match job.get("Exit_status").parse::<i32>() {
        Ok(-29) => JobEnd::TimedOut,
        Ok(-27 | -26) => JobEnd::OutOfMemory,
        Ok(-28 | -25 | -24) => JobEnd::OverLimit,
        Ok(-18 | -15 | -12 | -11) => JobEnd::Preempted,
        // A hook had the job deleted, and would do so again.
        Ok(-19 | -17) | Err(_) => JobEnd::Cancelled,
        Ok(..0) => JobEnd::NodeFailed,
        Ok(_) if job.is("substate", TERMINATED) => JobEnd::Cancelled,
        Ok(_) => JobEnd::Exited,
    }
}
