//! `topcluster submit`.

use std::path::Path;
use std::process::ExitCode;

use topcluster_server::views::Accepted;

use crate::client::{Body, Client, ClientError};
use crate::error::CliError;
use crate::files;
use crate::job_file::{JobFile, JobOptions, Source};
use crate::jobs::report;
use crate::output::Format;
use crate::terms::Terms;

#[derive(clap::Args)]
pub(crate) struct Submit {
    #[command(flatten)]
    source: Source,
    /// Print the job's output, fetch its files, and exit with its exit code when it has ended
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    options: JobOptions,
}

pub(crate) struct Submitted {
    pub(crate) accepted: Accepted,
    has_files_to_fetch: bool,
    waits: bool,
}

impl Submit {
    pub(crate) async fn execute(
        self,
        client: &Client,
        format: Format,
    ) -> Result<ExitCode, CliError> {
        let submitted = submit(client, self.source.open(&self.options)?, &self.terms).await?;
        let wait = self.wait || submitted.waits;
        let code = report(client, &submitted.accepted, wait, format).await?;
        if wait && submitted.has_files_to_fetch {
            files::fetch(client, submitted.accepted.id, Path::new("."), |file| !file.undelivered)
                .await?;
        }
        Ok(code)
    }
}

pub(crate) async fn submit(
    client: &Client,
    mut file: JobFile,
    terms: &Terms,
) -> Result<Submitted, CliError> {
    let document = file.read()?;
    files::send(client, &mut file, &document).await?;
    let body = Body::bytes("application/octet-stream", file.source()?);
    let accepted: Accepted =
        client.post(&terms.path(), body).await.map_err(|error| match error {
            ClientError::BadInput(problem) => {
                CliError::Document { file: file.path.clone(), problem }
            }
            other => other.into(),
        })?;
    file.warn(&accepted.warnings);
    let has_files_to_fetch = files::has_files_to_fetch(document.first());
    Ok(Submitted { accepted, has_files_to_fetch, waits: document.waits() })
}
