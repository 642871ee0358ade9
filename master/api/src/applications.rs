//! The applications that a site offers.

use serde::{Deserialize, Serialize};
use topcluster_addl::Bundle;
use utoipa::ToSchema;

/// A template's local packages are uploaded first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewApplication {
    #[schema(value_type = Object)]
    pub bundle: Bundle,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ApplicationStatus {
    pub name: String,
    pub version: String,
    pub description: String,
    /// Why jobs cannot use it, such as a requirement that no template meets.
    pub problem: Option<String>,
    /// The site's operating systems that it can be installed on.
    pub systems: Vec<String>,
    /// The operating systems and images for which a finished build is kept.
    pub built_for: Vec<String>,
    /// A job that names no version gets this one.
    #[serde(default)]
    pub default: bool,
    /// An admin has made it the default, so it stays that when newer versions come.
    #[serde(default)]
    pub chosen: bool,
    pub deprecated: Option<Deprecation>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deprecation {
    /// One line of at most 1,000 characters, for the version's users.
    #[serde(default)]
    pub message: String,
}

/// One version of an application, from a template or preinstalled.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ApplicationDetails {
    #[serde(flatten)]
    pub status: ApplicationStatus,
    /// The executable of a job that names none.
    pub command: Option<String>,
    /// As the template says them, such as `mpich >=3 <5`.
    pub requires: Vec<String>,
    /// The versions that a job now gets for those, and for what they require.
    pub dependencies: Vec<String>,
    /// The templates that have a requirement which this version meets.
    pub required_by: Vec<String>,
    /// Of the template with its dependencies. Its start is in the name of the prefix.
    pub digest: Option<String>,
    /// The hosts on which an admin has installed it.
    pub preinstalled_on: Vec<String>,
    /// All of the application's, newest first.
    pub versions: Vec<ApplicationStatus>,
    /// The template as it was added, and then what it links to. There are none without a template.
    pub documents: Vec<TemplateDocument>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TemplateDocument {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SoftwareCheck {
    /// Which of the applications are deprecated, with the admin's messages.
    pub warnings: Vec<String>,
}

/// Whether `wanted` is this `name/version`, or its name alone. The name's case does not count.
pub fn is_application(label: &str, wanted: &str) -> bool {
    let [(name, version), wanted] =
        [label, wanted].map(|it| it.split_once('/').unwrap_or((it, "")));
    name.eq_ignore_ascii_case(wanted.0.trim()) && ["", version].contains(&wanted.1.trim())
}
