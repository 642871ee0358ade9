//! `topcluster submit`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use topcluster_server::views::Accepted;

use crate::check;
use crate::client::{Body, Client, ClientError};
use crate::error::CliError;
use crate::jobs::report;
use crate::output::Format;
use crate::terms::Terms;

#[derive(clap::Args)]
pub(crate) struct Submit {
    /// A JSDL document
    file: PathBuf,
    /// Print the job's output, and exit with its exit code when it has ended
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    terms: Terms,
}

impl Submit {
    pub(crate) async fn execute(
        self,
        client: &Client,
        format: Format,
    ) -> Result<ExitCode, CliError> {
        report(client, &submit_file(client, &self.file, &self.terms).await?, self.wait, format)
            .await
    }
}

pub(crate) async fn submit_file(
    client: &Client,
    file: &Path,
    terms: &Terms,
) -> Result<Accepted, CliError> {
    let body = Body::bytes("application/xml", check::read_document(file)?);
    let accepted: Accepted =
        client.post(&terms.path(), body).await.map_err(|error| match error {
            ClientError::BadInput(problem) => CliError::Document { file: file.into(), problem },
            other => other.into(),
        })?;
    check::warn(file, &accepted.warnings);
    Ok(accepted)
}
