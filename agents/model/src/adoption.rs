//! A job that its owner gave to the scheduler, and that comes to us only once it runs.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::scheduler::SchedulerJobId;
use crate::terms::Per;

/// The plug-in moves a task's own program here, and has Slurm start the node agent in its place.
pub const TASK_VARIABLE: &str = "TOPCLUSTER_TASK";

/// What `--os` and `--app` ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    pub os: Option<String>,
    /// Each is `name` or `name/version`.
    pub applications: Vec<String>,
}

/// A running job, as the scheduler describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningJob {
    /// As users write it, such as `7_2` for a task of an array.
    pub id: SchedulerJobId,
    pub owner: String,
    pub name: String,
    pub project: Option<String>,
    pub queue: String,
    pub submitted: Option<SystemTime>,
    pub restarts: u32,
    /// Each host, with the job's cores there.
    pub hosts: Vec<(String, u32)>,
    /// Absent if the scheduler does not count memory.
    pub memory_mib: Option<(u64, Per)>,
    pub time_limit: Option<Duration>,
    /// Whether it has GPUs, which no VM can use.
    pub has_devices: bool,
}

impl Software {
    pub const OS_VARIABLE: &str = "TOPCLUSTER_OS";
    /// Has commas between the applications.
    pub const APP_VARIABLE: &str = "TOPCLUSTER_APP";

    /// Each of `lists` may have commas. A later version of an application replaces an earlier one.
    pub fn new<'a>(os: Option<&str>, lists: impl IntoIterator<Item = &'a str>) -> Self {
        let mut applications: Vec<String> = Vec::new();
        let labels = lists.into_iter().flat_map(|list| list.split(',')).map(str::trim);
        for label in labels.filter(|label| !label.is_empty()) {
            applications.retain(|earlier| !name_of(earlier).eq_ignore_ascii_case(name_of(label)));
            applications.push(label.into());
        }
        let os = os.map(|os| os.trim().to_lowercase()).filter(|os| !os.is_empty());
        Self { os, applications }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The options that ask for it.
    pub fn options(&self) -> Vec<String> {
        let applications = Some(self.applications.join(",")).filter(|list| !list.is_empty());
        let os = self.os.iter().map(|os| format!("--os={os}"));
        os.chain(applications.map(|list| format!("--app={list}"))).collect()
    }
}

fn name_of(label: &str) -> &str {
    label.split_once('/').map_or(label, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn applications_add_up_and_a_later_version_wins() {
        let software = Software::new(Some(" Debian-13"), ["a/1, b", "", "A/2"]);
        assert_eq!(software.options(), ["--os=debian-13", "--app=b,A/2"]);
        assert!(Software::new(Some(""), [""]).is_empty());
    }
}
