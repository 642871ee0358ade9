//! Short forms for the errors of drivers.

use topcluster_model::SchedulerError;

pub(crate) type Result<T, E = SchedulerError> = std::result::Result<T, E>;

pub(crate) fn refused(reason: impl Into<String>) -> SchedulerError {
    SchedulerError::Refused { reason: reason.into() }
}

pub(crate) fn unanswered(reason: impl Into<String>) -> SchedulerError {
    SchedulerError::Unanswered { reason: reason.into() }
}
