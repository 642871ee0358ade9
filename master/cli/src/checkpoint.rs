//! `topcluster checkpoint` and `topcluster resume`.

use std::process::ExitCode;

use topcluster_api::{JobRef, JobState, JobStatus};

use crate::client::{Body, Client, path_of};
use crate::error::Result;
use crate::follow;
use crate::output::{Format, note, word};

#[derive(clap::Args)]
pub(crate) struct Resume {
    id: JobRef,
    /// Go on even if the job has run past its checkpoint, and so repeats what it has written since
    #[arg(long)]
    rewind: bool,
}

/// Returns when the job is saved, or is known not to be. A sweep's members are not waited for.
pub(crate) async fn save(client: &Client, id: &JobRef, format: Format) -> Result<ExitCode> {
    let job: JobStatus = client.post(&format!("{}/checkpoint", path_of(id)), Body::none()).await?;
    if job.sweep.is_some() {
        format.print(&job, |job| {
            format!("The members of sweep {} that run are being saved", job.label)
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let is_settled = |job: &JobStatus| {
        let has_failed = job.resumable.as_ref().is_some_and(|it| it.failure.is_some());
        has_failed || matches!(job.state, JobState::Checkpointed | JobState::Queued)
    };
    let job = follow::until(client, job.id, is_settled).await?;
    match job.resumable.as_ref().and_then(|it| it.last.as_ref()) {
        Some(last) if job.state == JobState::Checkpointed && !last.outdated => {
            let (size, seconds) = (last.size_mib, last.seconds);
            format.print(&job, |job| {
                format!("Job {} is checkpointed: {size} MiB in {seconds:.1} s", job.label)
            })?;
            Ok(ExitCode::SUCCESS)
        }
        _ => {
            note(format_args!(
                "error: job {} was not saved. It is {}: {}",
                job.label,
                word(job.state),
                job.detail
            ));
            Ok(ExitCode::FAILURE)
        }
    }
}

impl Resume {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let path = format!("{}/resume?rewind={}", path_of(&self.id), self.rewind);
        let job: JobStatus = client.post(&path, Body::none()).await?;
        Ok(format.print(&job, |job| format!("Job {} is {} again", job.label, word(job.state)))?)
    }
}
