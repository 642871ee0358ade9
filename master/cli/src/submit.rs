//! `topcluster submit`.

use std::path::Path;
use std::process::ExitCode;

use topcluster_api::{Accepted, JobRef};
use topcluster_jsdl::Document;
use topcluster_model::JobId;

use crate::client::{Body, Client, query};
use crate::error::{CliError, Result};
use crate::job_file::{JobFile, JobOptions, Source};
use crate::jobs::{exit_code, report};
use crate::output::Format;
use crate::{files, follow};

#[derive(clap::Args)]
pub(crate) struct Submit {
    #[command(flatten)]
    source: Source,
    /// Print the job's output, fetch its files, and exit with its exit code when it has ended
    #[arg(long)]
    wait: bool,
    /// Print only the job's id
    #[arg(long)]
    parsable: bool,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    options: JobOptions,
}

// The options that say when a job may start, and not what it is.
#[derive(clap::Args, Default)]
pub(crate) struct Terms {
    /// Start only when these jobs have completed, and fail if one does not
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    after_ok: Vec<JobRef>,
    /// Start only when these jobs have ended, in whatever way
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    after_any: Vec<JobRef>,
    /// Do not start until `release`
    #[arg(long)]
    hold: bool,
    /// The most members of a sweep that run at once
    #[arg(long, value_name = "N")]
    max_running: Option<std::num::NonZeroU32>,
    /// If you have submitted a job with this key before, return that job instead
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl Terms {
    /// The path to which a job with these options is posted.
    pub(crate) fn path(&self) -> String {
        let ids = |ids: &[JobRef]| {
            let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
            (!ids.is_empty()).then(|| ids.join(","))
        };
        let options = [
            ("after_ok", ids(&self.after_ok)),
            ("after_any", ids(&self.after_any)),
            ("hold", self.hold.then(|| "true".into())),
            ("max_running", self.max_running.map(|most| most.to_string())),
            ("idempotency_key", self.idempotency_key.clone()),
        ];
        format!("/jobs?{}", query(&options))
    }
}

pub(crate) struct Submitted {
    pub(crate) accepted: Accepted,
    document: Document,
}

impl Submit {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
        let Submitted { accepted, document } =
            submit(client, self.source.open(&self.options)?, &self.terms).await?;
        let wait = self.wait || document.waits();
        let is_terse = self.parsable || document.is_parsable() || document.is_quiet();
        let code = match format {
            Format::Text if is_terse => {
                report_tersely(client, accepted.id, &document, wait).await?
            }
            _ => report(client, &accepted, wait, format).await?,
        };
        if wait && files::has_files_to_fetch(document.first()) {
            files::fetch(client, accepted.id, Path::new("."), |file| !file.undelivered).await?;
        }
        Ok(code)
    }
}

/// As `sbatch` does, this prints at most the id, and that before it waits.
async fn report_tersely(
    client: &Client,
    id: JobId,
    document: &Document,
    wait: bool,
) -> Result<ExitCode> {
    if !document.is_quiet() {
        Format::Text.print(&id, ToString::to_string)?;
    }
    Ok(if wait { exit_code(&follow::wait(client, id).await?) } else { ExitCode::SUCCESS })
}

pub(crate) async fn submit(client: &Client, mut file: JobFile, terms: &Terms) -> Result<Submitted> {
    let document = file.read()?;
    file.fix_image(&document).await?;
    files::send(client, &mut file, &document).await?;
    let body = Body::bytes("application/octet-stream", file.source()?);
    let answer = client.post(&terms.path(), body).await;
    let accepted: Accepted = answer.map_err(CliError::of_request(&file.path))?;
    file.warn(&accepted.warnings);
    Ok(Submitted { accepted, document })
}
