//! `topcluster jobs`, which prints each page as it comes.

use std::io::{self, Write};

use topcluster_api::{JobState, JobStatus, MAX_PAGE, fold_case, is_application};
use topcluster_model::JobId;

use crate::client::{Client, query};
use crate::error::Result;
use crate::output::{Format, GrowingTable, cut, listed, word};
use crate::pages::Pages;

const HEADER: [&str; 7] = ["ID", "NAME", "OWNER", "STATE", "EXIT", "RUN (s)", "NODES"];
const NAME_CHARACTERS: usize = 48;

#[derive(clap::Args)]
pub(crate) struct List {
    #[command(flatten)]
    pub(crate) filter: Filter,
    /// Only jobs that name or require this application, or this whole version of it
    #[arg(long, value_name = "NAME[/VERSION]")]
    pub(crate) app: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Only this user's jobs
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only jobs in this state
    #[arg(long, value_parser = ["queued", "preparing", "running", "checkpointed", "completed", "failed", "cancelled"])]
    state: Option<String>,
    /// Only jobs with this in their name, in any case
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// The members of this sweep
    #[arg(long, value_name = "ID")]
    sweep: Option<JobId>,
}

impl List {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        if format == Format::Json {
            return print_json(self.pages(client, false)).await;
        }
        if let Some(wanted) = &self.app {
            return self.print_users(client, wanted).await;
        }
        if self.filter.sweep.is_some() {
            return self.print_members(client).await;
        }
        let (mut pages, mut table) = (self.pages(client, false), GrowingTable::new(HEADER));
        while let Some(jobs) = pages.next().await? {
            table.print(jobs.iter().map(row))?;
        }
        Ok(table.finish()?)
    }

    async fn print_users(&self, client: &Client, wanted: &str) -> Result<()> {
        let mut pages = self.pages(client, false);
        let mut table = GrowingTable::new(["ID", "NAME", "OWNER", "STATE", "SUBMITTED", "USES"]);
        while let Some(jobs) = pages.next().await? {
            table.print(jobs.iter().map(|job| user_row(job, wanted)))?;
        }
        Ok(table.finish()?)
    }

    async fn print_members(&self, client: &Client) -> Result<()> {
        let folds =
            self.unmade_members(client).await?.is_some_and(|(count, _)| count > MAX_PAGE as u64);
        let mut table = GrowingTable::new(with_index(HEADER, "INDEX"));
        let mut pages = self.pages(client, folds);
        while let Some(jobs) = pages.next().await? {
            table.print(jobs.iter().map(|job| with_index(row(job), listed(job.index))))?;
        }
        // Ask again, since more members may have been made and listed meanwhile.
        let unmade = if folds { self.unmade_members(client).await? } else { None };
        table.print(unmade.map(|(_, row)| row))?;
        Ok(table.finish()?)
    }

    fn pages<'a>(&self, client: &'a Client, made: bool) -> Pages<'a> {
        let Filter { owner, state, name, sweep } = &self.filter;
        let filter = [
            ("owner", owner.clone()),
            ("state", state.clone()),
            ("name", name.clone()),
            ("app", self.app.clone()),
            ("sweep", sweep.map(|id| id.to_string())),
            ("made", made.then(|| "true".into())),
        ];
        Pages::new(client, query(&filter))
    }

    /// Counts the array's members that have not been made, and gives one row for them all, if they
    /// match the filter.
    async fn unmade_members(&self, client: &Client) -> Result<Option<(u64, [String; 8])>> {
        let Some(id) = self.filter.sweep else { return Ok(None) };
        let job = client.job(id).await?;
        let Some(array) = job.sweep.filter(|array| array.made < array.members) else {
            return Ok(None);
        };
        let state =
            word(if job.state.has_ended() { JobState::Cancelled } else { JobState::Queued });
        let matches = self.filter.state.as_ref().is_none_or(|wanted| *wanted == state)
            && self
                .filter
                .name
                .as_ref()
                .is_none_or(|part| fold_case(&job.name).contains(&fold_case(part)))
            && self.filter.owner.as_ref().is_none_or(|owner| *owner == job.owner);
        let [first, last] = [array.made, array.members - 1].map(|it| JobId(array.first.0 + it));
        let (from, to) = (client.job(first).await?.index, client.job(last).await?.index);
        let (ids, indices) =
            (format!("{first}-{last}"), format!("{}-{}", listed(from), listed(to)));
        let name = cut(&job.name, NAME_CHARACTERS);
        let row = [ids, name, job.owner, state, "-".into(), "0.0".into(), "-".into()];
        Ok(matches.then_some((array.members - array.made, with_index(row, indices))))
    }
}

async fn print_json(mut pages: Pages<'_>) -> Result<()> {
    let mut before = "[";
    while let Some(jobs) = pages.next().await? {
        let mut text = Vec::new();
        for job in jobs {
            text.extend(std::mem::replace(&mut before, ",").bytes());
            serde_json::to_writer(&mut text, &job).map_err(io::Error::from)?;
        }
        io::stdout().write_all(&text)?;
    }
    Ok(writeln!(io::stdout(), "{}]", before.trim_matches(','))?)
}

fn with_index<T>([id, name, owner, state, exit, run, nodes]: [T; 7], index: T) -> [T; 8] {
    [id, name, owner, state, exit, run, index, nodes]
}

/// A job that has the application only beside others is shown with those that it names.
fn user_row(job: &JobStatus, wanted: &str) -> [String; 6] {
    let [id, name, owner, state, ..] = row(job);
    let is_wanted = |label: &&String| is_application(label, wanted);
    let mut uses = listed(job.applications.iter().chain(&job.also_uses).filter(is_wanted));
    if !job.applications.iter().any(|label| is_wanted(&label)) {
        uses += &format!(" (with {})", listed(&job.applications));
    }
    [id, name, owner, state, humantime::format_rfc3339_seconds(job.submitted).to_string(), uses]
}

fn row(job: &JobStatus) -> [String; 7] {
    [
        if job.adopted { job.label.clone() } else { job.id.to_string() },
        cut(&job.name, NAME_CHARACTERS),
        job.owner.clone(),
        word(job.state),
        listed(job.exit_code),
        match job.prediction.filter(|prediction| prediction.overrun) {
            Some(_) => format!("{:.1} (overrun)", job.seconds.run),
            None => format!("{:.1}", job.seconds.run),
        },
        listed(job.nodes.iter().map(|node| &node.name)),
    ]
}
