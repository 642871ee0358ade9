//! Every failure as a status and an [`ErrorBody`].

use std::num::NonZeroU32;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use topcluster_engine::NotPooled;

use crate::applications::{PackageError, RepositoryError};
use crate::room::{DiskFull, OverShare};
use crate::state::Stopped;
use crate::store::StoreError;
use crate::submission::SubmitError;
use crate::views::{ErrorBody, Problem};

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
    #[error("{0}")]
    OverLimit(String),
    #[error("you make more than {0} requests a second, which is the site's limit")]
    TooFast(NonZeroU32),
    #[error(transparent)]
    DiskFull(#[from] DiskFull),
    #[error(transparent)]
    OverShare(#[from] OverShare),
    #[error("cannot tell whose jobs its dependencies name: {0}")]
    Dependencies(#[from] topcluster_schedulers::SchedulerError),
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("on the master: {0}")]
    Io(#[from] std::io::Error),
}

impl ApiError {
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
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::OverLimit(_) | Self::TooFast(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::DiskFull(_) | Self::OverShare(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Stopped(_) | Self::Dependencies(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Store(_) | Self::Io(_) => {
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
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let message =
        if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
    (status, Json(ErrorBody { error: Problem::at(0, message) })).into_response()
}

impl From<SubmitError> for ApiError {
    fn from(error: SubmitError) -> Self {
        match error {
            SubmitError::Refused(problem) => Self::BadInput(problem),
            SubmitError::Store(error) => error.into(),
        }
    }
}

impl From<RepositoryError> for ApiError {
    fn from(error: RepositoryError) -> Self {
        match error {
            RepositoryError::Store(error) => error.into(),
            RepositoryError::NotOffered(label) => Self::NotFound(format!("template {label}")),
            RepositoryError::Required { .. } => Self::Conflict(error.to_string()),
            other => Self::bad_input(&other),
        }
    }
}

impl From<PackageError> for ApiError {
    fn from(error: PackageError) -> Self {
        match error {
            PackageError::Io(error) => error.into(),
            other => Self::bad_input(&other),
        }
    }
}

impl From<NotPooled> for ApiError {
    fn from(error: NotPooled) -> Self {
        match error {
            NotPooled::Unknown => Self::NotFound("such VM".into()),
            NotPooled::InUse(_) => Self::Conflict(error.to_string()),
        }
    }
}
