//! Sessions: `topcluster shell`, a job whose payload is the user's own, and `topcluster enter`.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use topcluster_api::{JobState, JobStatus};
use topcluster_model::setup::Terminal;
use topcluster_model::{JobId, Stream};

use crate::client::{Client, escaped};
use crate::error::Result;
use crate::job_file::{JobFile, JobOptions};
use crate::output::note;
use crate::signals::stop_requested;
use crate::submit::{Terms, submit};
use crate::terminal::{Attachment, window_size};
use crate::{follow, jobs};

/// Not a login shell, whose profile would replace the applications' PATH.
const DEFAULT_COMMAND: [&str; 3] = ["/bin/sh", "-c", r#"exec "${SHELL:-/bin/sh}""#];
/// How long to wait for output that is still on its way when the job has ended.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(mut_arg("arguments", |it| it.value_name("COMMAND").help("What to run instead of your shell")))]
pub(crate) struct Shell {
    /// A job whose nodes, variables and staged files the session is to have
    file: Option<PathBuf>,
    #[command(flatten)]
    options: JobOptions,
}

impl Shell {
    pub(crate) async fn execute(self, client: &Client) -> Result<ExitCode> {
        let mut file = match &self.file {
            Some(path) => JobFile::open(path, &self.options)?,
            // An empty script gives the session the user's directory and variables.
            None => JobFile::with(Path::new("shell"), "#!/bin/sh".into(), &self.options),
        };
        let request = &mut file.request;
        if request.arguments.is_empty() {
            request.arguments = DEFAULT_COMMAND.map(Into::into).into();
        }
        request.executable = Some(request.arguments.remove(0));
        request.terminal = Some(Terminal { size: window_size() });
        request.environment.extend(std::env::var("TERM").map(|kind| ("TERM".into(), kind)));
        file.is_whole = false;

        let stop = stop_requested()?;
        let id = submit(client, file, &Terms::default()).await?.accepted.id;
        let ended = tokio::select! {
            status = session(client, id) => Some(status),
            () = stop => None,
        };
        let Some(Ok(status)) = ended else {
            // Cancel the job, since nobody could reach its session again.
            let cancelled = client.cancel(id).await;
            ended.transpose()?;
            return Ok(cancelled.map(|_| ExitCode::FAILURE)?);
        };
        if status.state != JobState::Completed && (status.exit_code.is_none() || status.killed) {
            note(format_args!("error: job {id}: {}", status.detail));
        }
        Ok(jobs::exit_code(&status))
    }
}

async fn session(client: &Client, id: JobId) -> Result<JobStatus> {
    let attachment = Attachment::new(client, format!("/jobs/{id}/terminal"));
    let output = attachment.connect().await;
    let status = follow::until(client, id, |status| status.state == JobState::Running).await?;
    if status.state.has_ended() && output.is_err() {
        return Ok(status);
    }
    let mut relay = std::pin::pin!(attachment.relay(output?));
    let errors = follow::copy_log(client, id, Stream::Stderr, true, io::stderr());
    let mut end = std::pin::pin!(async { tokio::try_join!(follow::wait(client, id), errors) });
    tokio::select! {
        closed = &mut relay => closed.map(drop)?,
        end = &mut end => {
            let _ = tokio::time::timeout(LAST_OUTPUT, relay).await;
            return Ok(end?.0);
        }
    }
    Ok(end.await?.0)
}

pub(crate) async fn enter(client: &Client, vm: &str) -> Result<()> {
    let session = RandomState::new().hash_one(()).max(1);
    let size = window_size().map(|size| format!("&rows={}&columns={}", size.rows, size.columns));
    let path =
        format!("/cache/{}/terminal?session={session}{}", escaped(vm), size.unwrap_or_default());
    let attachment = Attachment::new(client, path);
    attachment.relay(attachment.connect().await?).await
}
