//! `topcluster run`: a job on this machine, through a site that lives in this process.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use topcluster_api::JobStatus;
use topcluster_relay::{Applications, Settings, Uplink};
use topcluster_server::Embedded;

use crate::client::Client;
use crate::error::{CliError, Result};
use crate::job_file::{JobOptions, Source};
use crate::output::{Format, note};
use crate::signals::stop_requested;
use crate::submit::{Terms, submit};
use crate::{apps, files, follow, jobs};

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    source: Source,
    /// An ADDL template for one of the job's applications, or one that they require; may be repeated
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
    pub(crate) async fn execute(self, format: Format) -> Result<ExitCode> {
        let private = std::fs::Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix("topcluster-").permissions(private).tempdir()?;
        let prefix = self.prefix.clone().unwrap_or_else(|| directory.path().join("apps"));
        let prefix = (!self.templates.is_empty()).then_some(std::path::absolute(prefix)?);
        let (agent, apps_dir) = (node_agent()?, prefix.clone().unwrap_or_default());
        let (mut master, link) = Embedded::start(directory.path(), agent.clone().into(), apps_dir)?;
        let host = Settings {
            name: topcluster_machine::this_machine().name,
            os: None,
            socket: master.host_socket().into(),
            node_agent: agent.into(),
            state_dir: directory.path().join("host"),
            applications: prefix.map(|prefix| Applications { prefix, build_account: None }),
            preinstalled: tokio::sync::watch::channel(Vec::new()).1,
        };
        let host = topcluster_relay::serve(host, Uplink::InProcess(link), None);
        let (client, ready) = (Client::Local(master.socket().into()), master.ready());
        let status = tokio::select! {
            status = async { ready.await; self.run_job(&client, format).await } => status?,
            error = master.failed() => return Err(error.into()),
            Err(error) = host => return Err(error.into()),
        };
        match format {
            Format::Json => format.print(&status, |_| String::new())?,
            // A payload that has exited has said what there is to say.
            Format::Text
                if status.exit_code.is_some() && !status.killed && status.sweep.is_none() => {}
            Format::Text if jobs::exit_code(&status) == ExitCode::SUCCESS => {}
            Format::Text => note(format_args!("error: {}", status.detail)),
        }
        Ok(jobs::exit_code(&status))
    }

    async fn run_job(&self, client: &Client, format: Format) -> Result<JobStatus> {
        let stop = stop_requested()?;
        for template in &apps::templates_among(&self.templates)? {
            apps::add(client, template).await?;
        }
        let mut file = self.source.open(&self.options)?;
        if file.read()?.first().held {
            let cause = "`run` cannot hold a job, since nobody could release it";
            return Err(CliError::in_file(&file.path, 0, cause));
        }
        let id = submit(client, file, &Terms::default()).await?.accepted.id;
        let followed = tokio::select! {
            followed = follow::to_end(client, id, format) => Some(followed),
            () = stop => None,
        };
        if let Some(Ok(status)) = followed {
            files::fetch(client, id, Path::new("."), |_| true).await?;
            return Ok(status);
        }
        // Nothing of the job may outlive this command.
        client.cancel(id).await?;
        let status = follow::wait(client, id).await;
        followed.unwrap_or(status)
    }
}
