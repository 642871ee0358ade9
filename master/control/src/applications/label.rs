//! `name/version`, in which the name's case does not count.

use topcluster_addl::Template;

pub(super) fn label(template: &Template) -> String {
    format!("{}/{}", template.name(), template.version())
}

/// What is preinstalled may have an empty version.
pub(super) fn split(label: &str) -> (&str, &str) {
    label.split_once('/').unwrap_or((label, ""))
}

pub(super) fn has_name(label: &str, name: &str) -> bool {
    split(label).0.eq_ignore_ascii_case(name)
}
