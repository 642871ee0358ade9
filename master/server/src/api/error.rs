//! Every failure as a status and an [`ErrorBody`].

use std::fmt::Display;
use std::num::NonZeroU32;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use topcluster_api::{ErrorBody, Problem};
use topcluster_control::{ApplicationError, Command, CommandError, ImageError, NoRerun};
use topcluster_engine::NotPooled;

use crate::error::MasterError;
use crate::files::PackageError;
use crate::room::{DiskFull, OverShare};
use crate::state_handle::StateHandle;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{}", .0.message)]
    BadInput(Problem),
    #[error("{0}")]
    Anonymous(String),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error(
        "job {0} was submitted to the scheduler, so its output and its queueing are the scheduler's"
    )]
    Adopted(String),
    #[error(transparent)]
    Command(CommandError),
    #[error("you make more than {0} requests a second, which is the site's limit")]
    TooFast(NonZeroU32),
    #[error(transparent)]
    DiskFull(#[from] DiskFull),
    #[error(transparent)]
    OverShare(#[from] OverShare),
    #[error("cannot tell whose jobs its dependencies name: {0}")]
    Dependencies(#[from] topcluster_model::SchedulerError),
    #[error(transparent)]
    Master(#[from] MasterError),
    #[error("a task of the master failed: {0}")]
    Task(#[from] tokio::task::JoinError),
    #[error("the master's core gave a reply of another kind")]
    UnexpectedReply,
    #[error("on the master: {0}")]
    Account(#[from] topcluster_machine::AccountError),
    #[error("on the master: unmunge: {0}")]
    Unmunge(std::io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("on the master: {0}")]
    Io(#[from] std::io::Error),
}

impl ApiError {
    pub(super) fn no_job(id: impl Display) -> Self {
        Self::NotFound(format!("job {id} that you may see"))
    }

    pub(super) fn bad_input(cause: &impl ToString) -> Self {
        Self::BadInput(Problem::at(0, cause.to_string()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::BadInput(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Anonymous(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) | Self::Adopted(_) => StatusCode::CONFLICT,
            Self::Command(error) => status_of(error),
            Self::TooFast(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::DiskFull(_) | Self::OverShare(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Master(MasterError::Stopped) | Self::Dependencies(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Master(_)
            | Self::Task(_)
            | Self::UnexpectedReply
            | Self::Account(_)
            | Self::Unmunge(_)
            | Self::Store(_)
            | Self::Io(_) => {
                tracing::error!("{self}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let advice = match self {
            Self::Anonymous(_) => Some([(WWW_AUTHENTICATE, "Bearer")]),
            Self::TooFast(_) => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        let error = Problem::from(self);
        // The dashboard finds the extension, and shows it as a page.
        (status, advice, Extension(error.clone()), Json(ErrorBody { error })).into_response()
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::BadInput(problem) => problem,
            other => Self::at(0, other.to_string()),
        }
    }
}

/// axum's extractors refuse in plain text.
pub(super) async fn in_one_form(response: Response) -> Response {
    let status = response.status();
    let is_json =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    (status, Json(ErrorBody { error: problem_in(response).await })).into_response()
}

/// Of an answer that is a failure, whether it is ours or axum's.
pub(super) async fn problem_in(mut response: Response) -> Problem {
    if let Some(problem) = response.extensions_mut().remove() {
        return problem;
    }
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let message =
        if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
    Problem::at(0, message)
}

impl From<PackageError> for ApiError {
    fn from(error: PackageError) -> Self {
        match error {
            PackageError::Io(error) => error.into(),
            other => Self::bad_input(&other),
        }
    }
}

impl From<CommandError> for ApiError {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::Refused(problem) => Self::BadInput(problem),
            CommandError::Pool(NotPooled::Unknown) => Self::NotFound("such VM".into()),
            other => Self::Command(other),
        }
    }
}

impl From<NoRerun> for ApiError {
    fn from(error: NoRerun) -> Self {
        Self::Command(error.into())
    }
}

fn status_of(error: &CommandError) -> StatusCode {
    match error {
        CommandError::TooManyJobs(_) | CommandError::Rerun(NoRerun::OverLimit { .. }) => {
            StatusCode::TOO_MANY_REQUESTS
        }
        CommandError::NoSuchHost(_)
        | CommandError::NoSuchService(_)
        | CommandError::VmNotInUse(_)
        | CommandError::Image(ImageError::Unknown(_))
        | CommandError::Application(
            ApplicationError::NotOffered(_) | ApplicationError::Unknown { .. },
        ) => StatusCode::NOT_FOUND,
        CommandError::HeldAsWhole { .. }
        | CommandError::HasStarted(_)
        | CommandError::HasEnded(_)
        | CommandError::NotResumable(_)
        | CommandError::NothingToSave(_)
        | CommandError::NotCheckpointed(_)
        | CommandError::Outdated(_)
        | CommandError::Rerun(_)
        | CommandError::Pool(_)
        | CommandError::Image(_)
        | CommandError::Application(
            ApplicationError::Required { .. }
            | ApplicationError::IsDefault { .. }
            | ApplicationError::IsDeprecated(_),
        ) => StatusCode::CONFLICT,
        CommandError::Refused(_) | CommandError::Application(_) => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

/// Carries out a command whose answer has no body.
pub(super) async fn no_content(
    state: &StateHandle,
    command: Command,
) -> Result<StatusCode, ApiError> {
    state.ask(command).await??;
    Ok(StatusCode::NO_CONTENT)
}
