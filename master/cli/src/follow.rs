//! Following a job to its end: its progress on standard error, and its output as it comes.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use futures_util::TryStreamExt;
use indicatif::ProgressBar;
use reqwest::{Response, StatusCode};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, Lines};
use tokio::time::{Instant, sleep};
use tokio_util::io::StreamReader;
use topcluster_api::{JobState, JobStatus};
use topcluster_fetch::HttpError;
use topcluster_model::{JobId, Stream};

use crate::client::{Client, ClientError, RECONNECT_PAUSE, retry};
use crate::error::Result;
use crate::output::{Format, note, spinner};
use crate::pages::Pages;

/// How long a master may be away, as for an upgrade, before we stop waiting for it.
const RECONNECT_LIMIT: Duration = Duration::from_secs(120);
/// In a request for a log, this stands for whichever attempt is the latest.
const CURRENT_ATTEMPT: u32 = 0;
/// Progress is for long work; a step that is over sooner is not shown.
const NOTICEABLE: Duration = Duration::from_millis(700);

/// Passes on the job's output and shows its progress until it has ended.
pub(crate) async fn to_end(client: &Client, id: JobId, format: Format) -> Result<JobStatus> {
    let (status, ()) = tokio::try_join!(wait(client, id), output(client, id, true, format))?;
    Ok(status)
}

/// An array's output is that of its members, in their order.
pub(crate) async fn output(client: &Client, id: JobId, follow: bool, format: Format) -> Result<()> {
    // The last member whose output is printed, or the array, whose id comes just before theirs.
    let mut done = id;
    loop {
        let status = client.job(id).await?;
        let Some(array) = status.sweep else { return own_output(client, id, follow, format).await };
        let last_made = JobId(array.first.0 + array.made - 1);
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
        if !follow || status.state.has_ended() || done.0 >= array.first.0 + array.members {
            return Ok(());
        }
        // Following the next member waits until that member is made, or the array has ended.
        own_output(client, done, follow, format).await?;
    }
}

/// With `--json`, standard output is not the job's to write on.
async fn own_output(client: &Client, id: JobId, follow: bool, format: Format) -> Result<()> {
    let out: Box<dyn Write> = match format {
        Format::Text => Box::new(io::stdout()),
        Format::Json => Box::new(io::stderr()),
    };
    let stdout = copy_log(client, id, Stream::Stdout, follow, out);
    let stderr = copy_log(client, id, Stream::Stderr, follow, io::stderr());
    if follow { tokio::try_join!(stdout, stderr).map(drop) } else { stdout.await.and(stderr.await) }
}

/// Copies the current attempt's log and, with `follow`, the log of each later attempt. An offset
/// counts within one attempt, so every request names both.
pub(crate) async fn copy_log(
    client: &Client,
    id: JobId,
    stream: Stream,
    follow: bool,
    mut out: impl Write,
) -> Result<()> {
    let path = |attempt, offset| {
        format!("/jobs/{id}/logs/{stream}?follow={follow}&attempt={attempt}&offset={offset}")
    };
    let (mut attempt, mut offset) = (CURRENT_ATTEMPT, 0);
    let mut log = client.stream(&path(attempt, offset)).await?;
    // The master answers 204 if the job has ended without the attempt that was asked for.
    while log.status() != StatusCode::NO_CONTENT {
        attempt = attempt_of(&log).unwrap_or(attempt);
        match log.chunk().await {
            Ok(Some(piece)) => {
                out.write_all(&piece).and_then(|()| out.flush())?;
                offset += piece.len();
                continue;
            }
            // The answers for `deploy` and `console` name no attempt, and have no sequel.
            Ok(None) if !follow || attempt == CURRENT_ATTEMPT || is_last(&log) => break,
            Ok(None) => (attempt, offset) = (attempt + 1, 0),
            Err(_) => sleep(RECONNECT_PAUSE).await,
        }
        log = reopen(client, &path(attempt, offset)).await?;
    }
    Ok(())
}

fn is_last(log: &Response) -> bool {
    log.headers().get("topcluster-last").is_some_and(|value| value == "true")
}

fn attempt_of(log: &Response) -> Option<u32> {
    log.headers().get("topcluster-attempt")?.to_str().ok()?.parse().ok()
}

pub(crate) async fn wait(client: &Client, id: JobId) -> Result<JobStatus> {
    until(client, id, |_| false).await
}

/// Waits until `is_reached` is true of the job's status, or the job has ended.
pub(crate) async fn until(
    client: &Client,
    id: JobId,
    is_reached: impl Fn(&JobStatus) -> bool,
) -> Result<JobStatus> {
    let path = format!("/jobs/{id}/changes");
    let mut lines = lines_of(client.stream(&path).await?);
    let mut progress = Progress::default();
    loop {
        let line = tokio::select! {
            line = lines.next_line() => line,
            () = progress.show_when_noticeable() => continue,
        };
        let Ok(Some(line)) = line else {
            sleep(RECONNECT_PAUSE).await;
            lines = lines_of(reopen(client, &path).await?);
            continue;
        };
        let status: JobStatus = serde_json::from_str(&line).map_err(ClientError::from)?;
        if status.state.has_ended() || is_reached(&status) {
            return Ok(status);
        }
        progress.update(&status);
    }
}

async fn reopen(client: &Client, path: &str) -> Result<Response, ClientError> {
    retry(RECONNECT_LIMIT, async || client.stream(path).await).await
}

fn lines_of(response: Response) -> Lines<impl AsyncBufRead + Unpin> {
    let pieces = response.bytes_stream().map_err(|error| io::Error::from(HttpError::from(error)));
    StreamReader::new(Box::pin(pieces)).lines()
}

/// Shows a spinner on a terminal, plain lines elsewhere, and nothing while the payload runs.
#[derive(Default)]
struct Progress {
    unshown: Option<(String, Instant)>,
    spinner: Option<ProgressBar>,
}

impl Progress {
    fn update(&mut self, status: &JobStatus) {
        let message = format!("job {}: {}", status.label, status.detail);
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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::UnixListener;

    use super::*;

    /// Copies a log from a master that expects each query in turn. A `body` without the last chunk
    /// is an answer that broke off.
    async fn copy(follow: bool, script: &'static [(&str, &str, &str)]) -> String {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let listener = UnixListener::bind(&socket).unwrap();
        let master = std::thread::spawn(move || {
            for (query, head, body) in script {
                let peer = listener.accept().unwrap().0;
                let lines = BufReader::new(&peer).lines().map(Result::unwrap);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                assert!(request[0].ends_with(&format!("{query} HTTP/1.1")), "{request:?}");
                let answer = format!("HTTP/1.1 {head}\r\nTransfer-Encoding: chunked\r\n\r\n{body}");
                (&peer).write_all(answer.as_bytes()).unwrap();
            }
        });
        let (client, mut out) = (Client::Local(socket), Vec::new());
        let copied = copy_log(&client, JobId(1), Stream::Stdout, follow, &mut out);
        tokio::time::timeout(Duration::from_secs(30), copied).await.unwrap().unwrap();
        master.join().unwrap();
        String::from_utf8(out).unwrap()
    }

    #[tokio::test]
    async fn an_offset_is_never_applied_to_a_later_attempt() {
        let script = &[
            ("attempt=0&offset=0", "200 OK\r\nTopcluster-Attempt: 2", "2\r\nab\r\n"),
            ("attempt=2&offset=2", "200 OK\r\nTopcluster-Attempt: 2", "1\r\nc\r\n0\r\n\r\n"),
            ("attempt=3&offset=0", "200 OK\r\nTopcluster-Attempt: 3", "1\r\nd\r\n0\r\n\r\n"),
            ("attempt=4&offset=0", "204 No Content", ""),
        ];
        assert_eq!(copy(true, script).await, "abcd");
    }

    #[tokio::test]
    async fn one_answer_is_all_without_follow_or_without_an_attempt() {
        const BODY: &str = "1\r\na\r\n0\r\n\r\n";
        assert_eq!(copy(false, &[("", "200 OK\r\nTopcluster-Attempt: 1", BODY)]).await, "a");
        assert_eq!(copy(true, &[("", "200 OK", BODY)]).await, "a");
    }
}
