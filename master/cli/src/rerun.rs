//! `topcluster rerun`.

use std::process::ExitCode;

use topcluster_api::{JobRef, Reopened};

use crate::client::{Body, Client, path_of};
use crate::error::Result;
use crate::follow;
use crate::jobs::report_end;
use crate::output::{Format, cut, listed, note, warn, word};

#[derive(clap::Args)]
pub(crate) struct Rerun {
    /// A job, a sweep or one of its members
    id: JobRef,
    /// Of a sweep, rerun the cancelled members too
    #[arg(long)]
    cancelled: bool,
    /// Return when it has ended again, with its exit code
    #[arg(long)]
    wait: bool,
}

impl Rerun {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
        let path = format!("{}/rerun?cancelled={}", path_of(&self.id), self.cancelled);
        let reopened: Reopened = client.post(&path, Body::none()).await?;
        warn(reopened.warnings.iter().map(|it| &it.message).chain(&reopened.job.warnings));
        if !self.wait {
            format.print(&reopened, describe)?;
            return Ok(ExitCode::SUCCESS);
        }
        note(describe(&reopened));
        report_end(&follow::wait(client, reopened.job.id).await?, format)
    }
}

fn describe(Reopened { job, dependents, .. }: &Reopened) -> String {
    let mut text = format!("Job {} is {} again: {}", job.label, word(job.state), job.detail);
    if !dependents.is_empty() {
        text += &format!("\nThese wait for it again: {}", cut(&listed(dependents), 200));
    }
    text
}
