//! The text by which a driver knows its jobs again, whatever their ids.

use topcluster_model::AttemptId;

use crate::JobRole;

pub(crate) fn mark(site: &str, role: JobRole, attempt: AttemptId) -> String {
    let role = match role {
        JobRole::Hold => "hold",
        JobRole::Inner => "inner",
    };
    format!("topcluster:{site}:{role}:{attempt}")
}

pub(crate) fn read_mark(text: &str, site: &str) -> Option<(JobRole, AttemptId)> {
    let attempt = text.strip_prefix("topcluster:")?.rsplit_once(':')?.1.parse().ok()?;
    [JobRole::Hold, JobRole::Inner]
        .into_iter()
        .find(|role| mark(site, *role, attempt) == text)
        .map(|role| (role, attempt))
}
