//! Following a job to its end: its progress on standard error, and its output as it comes.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::io::AsyncBufReadExt;
use tokio::time::Instant;
use topcluster_model::{JobId, Stream};
use topcluster_server::views::{JobState, JobStatus};

use crate::client::{Answer, Client, ClientError};
use crate::error::CliError;
use crate::output::{Format, note};
use crate::pages::Pages;

/// How long a master may be away, as for an upgrade, before we stop waiting for it.
const PATIENCE: Duration = Duration::from_secs(120);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// Progress is for long work; a step that is over sooner is not shown.
const NOTICEABLE: Duration = Duration::from_millis(700);

/// Passes on the job's output and shows its progress until it has ended.
pub(crate) async fn to_end(
    client: &Client,
    id: JobId,
    format: Format,
) -> Result<JobStatus, CliError> {
    let (status, ()) = tokio::try_join!(wait(client, id), output(client, id, true, format))?;
    Ok(status)
}

/// A sweep's output is that of its members, in their order.
pub(crate) async fn output(
    client: &Client,
    id: JobId,
    follow: bool,
    format: Format,
) -> Result<(), CliError> {
    // The last member whose output is printed, or the sweep, whose id comes just before theirs.
    let mut done = id;
    loop {
        let status: JobStatus = client.get(&format!("/jobs/{id}")).await?;
        let Some(sweep) = status.sweep else { return own_output(client, id, follow, format).await };
        let last_made = JobId(sweep.first.0 + sweep.made - 1);
        let mut pages = Pages::of_made_members(client, id, done);
        while done < last_made
            && let Some(members) = pages.next().await?
        {
            for member in members.iter().filter(|member| member.id <= last_made) {
                if !member.nodes.is_empty() || follow && !member.state.has_ended() {
                    own_output(client, member.id, follow, format).await?;
                }
                done = member.id;
            }
        }
        done = JobId(done.max(last_made).0 + 1);
        if !follow || status.state.has_ended() || done.0 >= sweep.first.0 + sweep.members {
            return Ok(());
        }
        // This waits until it has had its turn, or the sweep has ended.
        own_output(client, done, follow, format).await?;
    }
}

/// With `--json`, standard output is not the job's to write on.
async fn own_output(
    client: &Client,
    id: JobId,
    follow: bool,
    format: Format,
) -> Result<(), CliError> {
    let out: Box<dyn Write> = match format {
        Format::Text => Box::new(io::stdout()),
        Format::Json => Box::new(io::stderr()),
    };
    let stdout = copy_log(client, id, Stream::Stdout, follow, out);
    let stderr = copy_log(client, id, Stream::Stderr, follow, io::stderr());
    if follow { tokio::try_join!(stdout, stderr).map(drop) } else { stdout.await.and(stderr.await) }
}

pub(crate) async fn copy_log(
    client: &Client,
    id: JobId,
    stream: Stream,
    follow: bool,
    mut out: impl Write,
) -> Result<(), CliError> {
    let path = |offset| format!("/jobs/{id}/logs/{stream}?follow={follow}&offset={offset}");
    let mut offset = 0;
    let mut log = client.stream(&path(offset)).await?;
    loop {
        match log.fill_buf().await {
            Ok([]) => return Ok(()),
            Ok(piece) => {
                out.write_all(piece).and_then(|()| out.flush())?;
                let length = piece.len();
                offset += length;
                log.consume(length);
            }
            Err(_) => log = reopen(client, &path(offset)).await?,
        }
    }
}

pub(crate) async fn wait(client: &Client, id: JobId) -> Result<JobStatus, CliError> {
    until(client, id, |_| false).await
}

/// Or until the job has ended.
pub(crate) async fn until(
    client: &Client,
    id: JobId,
    holds: impl Fn(&JobStatus) -> bool,
) -> Result<JobStatus, CliError> {
    let path = format!("/jobs/{id}/changes");
    let mut lines = client.stream(&path).await?.lines();
    let mut progress = Progress::default();
    loop {
        let line = tokio::select! {
            line = lines.next_line() => line,
            () = progress.show_when_noticeable() => continue,
        };
        let Ok(Some(line)) = line else {
            lines = reopen(client, &path).await?.lines();
            continue;
        };
        let status: JobStatus = serde_json::from_str(&line).map_err(ClientError::from)?;
        if status.state.has_ended() || holds(&status) {
            return Ok(status);
        }
        progress.update(&status);
    }
}

/// Opens a stream again after it broke off, riding out a master's restart.
async fn reopen(client: &Client, path: &str) -> Result<Answer, ClientError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        tokio::time::sleep(RECONNECT_PAUSE).await;
        match client.stream(path).await {
            Err(ClientError::Unreachable { .. } | ClientError::Broken(_))
                if Instant::now() < deadline => {}
            result => return result,
        }
    }
}

/// A spinner on a terminal, plain lines elsewhere, and nothing while the payload has the floor.
#[derive(Default)]
struct Progress {
    unshown: Option<(String, Instant)>,
    spinner: Option<ProgressBar>,
}

impl Progress {
    fn update(&mut self, status: &JobStatus) {
        let message = format!("job {}: {}", status.id, status.detail);
        if status.state == JobState::Running && status.sweep.is_none() {
            *self = Self::default();
        } else if let Some(spinner) = &self.spinner {
            spinner.set_message(message);
        } else {
            self.unshown = Some((message, Instant::now() + NOTICEABLE));
        }
    }

    async fn show_when_noticeable(&mut self) {
        let Some((message, due)) = self.unshown.clone() else {
            return std::future::pending().await;
        };
        tokio::time::sleep_until(due).await;
        self.unshown = None;
        if io::stderr().is_terminal() {
            self.spinner.insert(spinner()).set_message(message);
        } else {
            note(message);
        }
    }
}

/// It clears itself when it is dropped.
pub(crate) fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
