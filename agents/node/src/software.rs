//! Whether a job's nodes have what a command asks for.

use topcluster_addl::is_named_version;
use topcluster_model::Software;

pub(crate) fn covers(nodes: &Software, wanted: &Software) -> bool {
    wanted.os.as_ref().is_none_or(|os| nodes.os.as_ref() == Some(os))
        && wanted
            .image
            .as_ref()
            .is_none_or(|image| nodes.image.iter().any(|it| it.satisfies(image)))
        && (nodes.root || !wanted.root)
        && wanted.applications.iter().all(|label| has_application(nodes, label))
}

/// The nodes have whole versions, and `wanted` may have only the start of one, or none.
pub(crate) fn has_application(nodes: &Software, wanted: &str) -> bool {
    let (name, version) = split(wanted);
    nodes.applications.iter().map(|label| split(label)).any(|has| {
        has.0.eq_ignore_ascii_case(name) && (version.is_empty() || is_named_version(has.1, version))
    })
}

fn split(label: &str) -> (&str, &str) {
    let (name, version) = label.split_once('/').unwrap_or((label, ""));
    (name.trim(), version.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_cover_every_request_that_the_catalog_resolves_to_their_software() {
        let nodes = Software::new(Some("debian-13"), ["blast/2.12"]);
        let covers = |os, list| covers(&nodes, &Software::new(os, [list]));
        for list in ["", "BLAST", "blast/", "blast/2", "blast/2.12", "blast/2.12.0"] {
            assert!(covers(None, list) && covers(Some("debian-13"), list), "{list}");
        }
        assert!(!covers(Some("debian-12"), "") && !covers(None, "blast/2.1") && !covers(None, "b"));
    }
}
