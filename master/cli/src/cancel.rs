//! `topcluster cancel`.

use std::collections::BTreeSet;

use topcluster_api::{Cancelled, JobList, JobRef, JobState, JobStatus, MAX_PAGE, Problem};
use topcluster_model::JobId;

use crate::choices::one_of;
use crate::client::{Body, Client, ClientError, query};
use crate::error::Result;
use crate::follow;
use crate::output::{Format, cut, listed, word};
use crate::pages::Pages;

/// These are in the order in which a job passes them, so that a job that moves on during a search
/// is still found.
const OPEN_STATES: [JobState; 4] =
    [JobState::Queued, JobState::Preparing, JobState::Running, JobState::Checkpointed];

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).multiple(true)))]
pub(crate) struct Cancel {
    /// With spaces or commas between them
    #[arg(group = "which", value_name = "ID", value_delimiter = ',')]
    ids: Vec<JobRef>,
    /// Only jobs with exactly this name
    #[arg(group = "which", long)]
    name: Option<String>,
    /// Only jobs in this state
    #[arg(group = "which", long, value_parser = one_of(&OPEN_STATES))]
    state: Option<JobState>,
    /// Only this user's jobs
    #[arg(group = "which", long, value_name = "NAME")]
    owner: Option<String>,
    /// Return as soon as the master has recorded the cancellation
    #[arg(long)]
    no_wait: bool,
}

impl Cancel {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let is_filtered = self.name.is_some() || self.state.is_some() || self.owner.is_some();
        let mut ids = match is_filtered {
            true => self.select(client).await?.into_iter().map(JobRef::from).collect(),
            false => self.ids.clone(),
        };
        ids.sort_by_key(|job| (job.own().map(|(id, _)| id.number()), job.clone()));
        ids.dedup();
        let (mut all, only_queued) = (Cancelled::default(), self.state == Some(JobState::Queued));
        // Cancel the newest first: they may depend on older jobs, or start on the cores that those
        // free.
        for ids in ids.rchunks(MAX_PAGE) {
            let list = Body::json(&JobList { ids: ids.into(), only_queued })?;
            let Cancelled { jobs, unknown } = client.post("/jobs/cancel", list).await?;
            all.jobs.extend(jobs);
            all.unknown.extend(unknown);
        }
        all.jobs.sort_by_key(|job| job.id.number());
        let outcome = |job: &JobStatus| outcome(job, only_queued);
        let is_spared = |job: &JobStatus| only_queued && job.state != JobState::Queued;
        let is_ending = |job: &&mut JobStatus| !job.state.has_ended() && !is_spared(job);
        for job in all.jobs.iter_mut().filter(|_| !self.no_wait).filter(is_ending) {
            *job = follow::wait(client, job.id).await?;
        }
        match (&all.jobs[..], self.ids.len() == 1 && !is_filtered) {
            ([job], true) => format.print(job, outcome)?,
            ([], _) if !all.unknown.is_empty() => {}
            ([], _) => format.print(&all.jobs, |_| "No open job matches".into())?,
            _ => format
                .print(&all.jobs, |jobs| Vec::from_iter(jobs.iter().map(outcome)).join("\n"))?,
        }
        if all.unknown.is_empty() {
            return Ok(());
        }
        // The answer for one id names the cause, such as an index that its array lacks.
        if let [only] = &all.unknown[..] {
            client.find(only).await?;
        }
        let message =
            format!("there is no job {} that you may see", cut(&listed(all.unknown), 200));
        Err(ClientError::BadInput(Problem::at(0, message)).into())
    }

    /// As with `scancel`, a job must meet all that is given, and a state selects an array's members.
    async fn select(&self, client: &Client) -> Result<BTreeSet<JobId>> {
        let mut found = BTreeSet::new();
        for id in &self.ids {
            self.add(client, &client.find(id).await?, &mut found).await?;
        }
        for state in OPEN_STATES.into_iter().filter(|_| self.ids.is_empty()) {
            let filter = [
                ("state", Some(word(state))),
                ("name", self.name.clone()),
                ("owner", self.owner.clone()),
            ];
            let mut pages = Pages::new(client, query(&filter));
            while let Some(jobs) = pages.next().await? {
                for job in &jobs {
                    self.add(client, job, &mut found).await?;
                }
            }
        }
        Ok(found)
    }

    async fn add(
        &self,
        client: &Client,
        job: &JobStatus,
        found: &mut BTreeSet<JobId>,
    ) -> Result<()> {
        if job.state.has_ended()
            || self.name.as_ref().is_some_and(|name| *name != job.name)
            || self.owner.as_ref().is_some_and(|owner| *owner != job.owner)
        {
            return Ok(());
        }
        match self.state {
            // The master spares the members that have started.
            Some(JobState::Queued) if job.sweep.is_some_and(|it| it.queued > 0) => {
                found.insert(job.id);
            }
            Some(state) if job.sweep.is_some() && job.state != JobState::Queued => {
                let mut members =
                    Pages::new(client, format!("sweep={}&state={}", job.id, word(state)));
                while let Some(members) = members.next().await? {
                    found.extend(members.iter().map(|member| member.id));
                }
            }
            Some(state) if state != job.state => {}
            _ => drop(found.insert(job.id)),
        }
        Ok(())
    }
}

fn outcome(status: &JobStatus, only_queued: bool) -> String {
    match status.state {
        JobState::Cancelled => format!("Job {} is cancelled", status.label),
        state if state.has_ended() => {
            format!("Job {} had ended already: {}", status.label, status.detail)
        }
        state if only_queued && state != JobState::Queued => {
            format!("Job {} goes on with what has started: {}", status.label, status.detail)
        }
        _ => format!("Job {} is being cancelled", status.label),
    }
}
