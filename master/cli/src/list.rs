//! `topcluster jobs`, which prints each page as it comes.

use std::io::{self, Write};

use topcluster_api::{JobState, JobStatus, MAX_PAGE};
use topcluster_model::JobId;

use crate::client::{Client, query};
use crate::error::Result;
use crate::output::{Format, GrowingTable, cut, listed, word};
use crate::pages::Pages;

const HEADER: [&str; 7] = ["ID", "NAME", "OWNER", "STATE", "EXIT", "RUN (s)", "NODES"];
const NAME_CHARACTERS: usize = 48;

#[derive(clap::Args)]
pub(crate) struct List {
    /// Only this user's jobs
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only jobs in this state
    #[arg(long, value_parser = ["queued", "preparing", "running", "completed", "failed", "cancelled"])]
    state: Option<String>,
    /// Only jobs with this in their name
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
        if self.sweep.is_some() {
            return self.print_members(client).await;
        }
        let (mut pages, mut table) = (self.pages(client, false), GrowingTable::new(HEADER));
        while let Some(jobs) = pages.next().await? {
            table.print(jobs.iter().map(row))?;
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
        let filter = [
            ("owner", self.owner.clone()),
            ("state", self.state.clone()),
            ("name", self.name.clone()),
            ("sweep", self.sweep.map(|id| id.to_string())),
            ("made", made.then(|| "true".into())),
        ];
        Pages::new(client, query(&filter))
    }

    /// Counts the array's members that have not been made, and gives one row for them all, if they
    /// match the filter.
    async fn unmade_members(&self, client: &Client) -> Result<Option<(u64, [String; 8])>> {
        let Some(id) = self.sweep else { return Ok(None) };
        let job = client.job(id).await?;
        let Some(array) = job.sweep.filter(|array| array.made < array.members) else {
            return Ok(None);
        };
        let state =
            word(if job.state.has_ended() { JobState::Cancelled } else { JobState::Queued });
        let matches = self.state.as_ref().is_none_or(|wanted| *wanted == state)
            && self.name.as_ref().is_none_or(|part| job.name.contains(part))
            && self.owner.as_ref().is_none_or(|owner| *owner == job.owner);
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
