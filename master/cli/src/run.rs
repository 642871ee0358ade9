//! `topcluster run`: a job on this machine, through a site that lives in this process.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use topcluster_server::Embedded;
use topcluster_server::views::JobStatus;

use crate::client::{Body, Client};
use crate::error::CliError;
use crate::job_file::{JobOptions, Source};
use crate::output::{Format, note};
use crate::terms::Terms;
use crate::{apps, files, follow, jobs, submit};

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    source: Source,
    /// An ADDL template for the job's application or one that it requires; may be repeated
    #[arg(long = "template", value_name = "FILE")]
    templates: Vec<PathBuf>,
    /// Install applications here and keep them [default: a temporary directory]
    #[arg(long, value_name = "DIR", requires = "templates")]
    prefix: Option<PathBuf>,
    #[command(flatten)]
    options: JobOptions,
}

/// The command that runs this program as the node agent.
pub(crate) fn node_agent() -> io::Result<[String; 2]> {
    Ok([std::env::current_exe()?.to_string_lossy().into(), "node".into()])
}

impl Run {
    pub(crate) async fn execute(self, format: Format) -> Result<ExitCode, CliError> {
        let directory =
            tempfile::Builder::new().prefix("topcluster-").permissions(private()).tempdir()?;
        let prefix = self.prefix.clone().unwrap_or_else(|| directory.path().join("apps"));
        let prefix = (!self.templates.is_empty()).then_some(std::path::absolute(prefix)?);
        let mut site = Embedded::start(directory.path(), node_agent()?.into(), prefix).await?;
        let client = Client::Local(site.socket().into());
        let status = tokio::select! {
            status = self.run_job(&client, format) => status?,
            error = site.failed() => return Err(error.into()),
        };
        match format {
            Format::Json => format.print(&status, |_| String::new())?,
            // A payload that has exited has said what there is to say.
            Format::Text if status.detail.starts_with("exit code") => {}
            Format::Text if jobs::exit_code(&status) == ExitCode::SUCCESS => {}
            Format::Text => note(format_args!("error: {}", status.detail)),
        }
        Ok(jobs::exit_code(&status))
    }

    async fn run_job(&self, client: &Client, format: Format) -> Result<JobStatus, CliError> {
        let [mut interrupt, mut terminate, mut hang_up] = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        for template in &apps::templates_among(&self.templates)? {
            apps::add(client, template).await?;
        }
        let file = self.source.open(&self.options)?;
        let id = submit::submit(client, file, &Terms::default()).await?.accepted.id;
        let followed = tokio::select! {
            followed = follow::to_end(client, id, format) => Some(followed),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            _ = hang_up.recv() => None,
        };
        if let Some(Ok(status)) = followed {
            files::fetch(client, id, Path::new("."), |_| true).await?;
            return Ok(status);
        }
        // Nothing of the job may outlive this command.
        client.post::<JobStatus>(&format!("/jobs/{id}/cancel"), Body::none()).await?;
        let status = follow::wait(client, id).await;
        followed.unwrap_or(status)
    }
}

fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
