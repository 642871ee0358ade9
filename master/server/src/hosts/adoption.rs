//! A host's request to adopt a job, which is checked with the scheduler before the core sees it.

use tokio::task::{JoinError, spawn_blocking};
use topcluster_control::{Adopt, Command, CommandError, LinkId, Reply, Submitter};
use topcluster_machine::{AccountError, unprivileged_account};
use topcluster_model::SchedulerError;
use topcluster_protocol::adoption::{Adoption, Answer, Request};

use crate::error::MasterError;
use crate::master::Master;

#[derive(Debug, thiserror::Error)]
enum AdoptionError {
    #[error("the scheduler does not say that job {0} is running")]
    NotRunning(String),
    #[error(transparent)]
    Account(#[from] AccountError),
    #[error(transparent)]
    Refused(#[from] CommandError),
    #[error(transparent)]
    Scheduler(#[from] SchedulerError),
    #[error(transparent)]
    Master(#[from] MasterError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

pub(super) async fn answer(
    master: &Master,
    link: LinkId,
    user: String,
    request: Request,
) -> Answer {
    use AdoptionError::{Account, NotRunning, Refused};
    adopt(master, link, user, request).await.unwrap_or_else(|error| match error {
        Account(AccountError::Lookup(..)) => Answer::Later(error.to_string()),
        NotRunning(_) | Account(_) | Refused(_) => Answer::Refused(error.to_string()),
        _ => Answer::Later(error.to_string()),
    })
}

async fn adopt(
    master: &Master,
    link: LinkId,
    user: String,
    Request { job, software, wants_warnings }: Request,
) -> Result<Answer, AdoptionError> {
    let account = spawn_blocking(move || unprivileged_account(&user)).await??;
    let groups = account.groups.into_iter().map(|(name, _)| name.into()).collect();
    let submitter = Submitter { name: account.name.into(), groups };
    let Some(claim) = job else {
        return Ok(
            match master.state.ask(Command::CheckSoftware(submitter, software.into())).await?? {
                Reply::Warnings(warnings) if wants_warnings => Answer::Warned(warnings),
                _ => Answer::Available,
            },
        );
    };
    let job = master.scheduler().running_job(&claim.id, &claim.cores).await?;
    let job = job.ok_or(AdoptionError::NotRunning(claim.id))?;
    let adopt =
        Adopt { link, submitter, software, job, caller: claim.caller, resumable: claim.resumable };
    Ok(match master.state.ask(Command::Adopt(Box::new(adopt))).await?? {
        Reply::Adoption(Answer::Adopted(adoption)) => {
            let keeper_options = master.scheduler().keeper_options().await?;
            Answer::Adopted(Adoption { keeper_options, ..adoption })
        }
        Reply::Adoption(answer) => answer,
        _ => Answer::Available,
    })
}
