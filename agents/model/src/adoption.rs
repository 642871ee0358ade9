//! A job that its owner gave to the scheduler, and that comes to us only once it runs.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::image_source::ImageSource;
use crate::scheduler::SchedulerJobId;
use crate::terms::Per;

/// The plug-in moves a task's own program here, and has Slurm start the node agent in its place.
pub const TASK_VARIABLE: &str = "TOPCLUSTER_TASK";

/// These apply to one command, so neither its steps nor the jobs that it submits inherit them.
pub const SAVE_IMAGE_VARIABLE: &str = "TOPCLUSTER_SAVE_IMAGE";
pub const PUBLISH_VARIABLE: &str = "TOPCLUSTER_PUBLISH";

/// What `--os`, `--app`, `--image` and `--root` ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    pub os: Option<String>,
    /// Each is `name` or `name/version`.
    pub applications: Vec<String>,
    /// Takes the place of `os`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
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
    /// The hosts that its owner has ruled out.
    pub excluded: Vec<String>,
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
    pub const IMAGE_VARIABLE: &str = "TOPCLUSTER_IMAGE";
    pub const ROOT_VARIABLE: &str = "TOPCLUSTER_ROOT";
    pub const VARIABLES: [&str; 4] =
        [Self::OS_VARIABLE, Self::APP_VARIABLE, Self::IMAGE_VARIABLE, Self::ROOT_VARIABLE];

    /// Each of `lists` may have commas. A later version of an application replaces an earlier one.
    pub fn new<'a>(os: Option<&str>, lists: impl IntoIterator<Item = &'a str>) -> Self {
        let mut applications: Vec<String> = Vec::new();
        let labels = lists.into_iter().flat_map(|list| list.split(',')).map(str::trim);
        for label in labels.filter(|label| !label.is_empty()) {
            applications.retain(|earlier| !name_of(earlier).eq_ignore_ascii_case(name_of(label)));
            applications.push(label.into());
        }
        let os = os.map(|os| os.trim().to_lowercase()).filter(|os| !os.is_empty());
        Self { os, applications, image: None, root: false }
    }

    pub fn with_image(self, image: Option<ImageSource>) -> Self {
        Self { os: self.os.filter(|_| image.is_none()), image, ..self }
    }

    /// Whether the variable behind a flag, such as `ROOT_VARIABLE`, sets it.
    pub fn means_yes(value: &str) -> bool {
        !["", "0", "no", "false", "off"].iter().any(|no| value.trim().eq_ignore_ascii_case(no))
    }

    /// The values of `VARIABLES`. An empty one stands for a variable that is not set.
    pub fn values(&self) -> [String; 4] {
        let image = self.image.as_ref().map(ToString::to_string).unwrap_or_default();
        let root = if self.root { "1" } else { "" };
        [self.os.clone().unwrap_or_default(), self.applications.join(","), image, root.into()]
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The options that ask for it.
    pub fn options(&self) -> Vec<String> {
        let given = ["os", "app", "image"].into_iter().zip(self.values());
        let given = given.filter(|(_, value)| !value.is_empty());
        let options = given.map(|(name, value)| format!("--{name}={value}"));
        options.chain(self.root.then(|| "--root".into())).collect()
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
