//! Applications as text.

use topcluster_api::{ApplicationDetails, ApplicationStatus};

use crate::output::{listed, printable, table};

pub(super) fn label(ApplicationStatus { name, version, .. }: &ApplicationStatus) -> String {
    if version.is_empty() { name.clone() } else { format!("{name}/{version}") }
}

fn standing(application: &ApplicationStatus) -> Option<String> {
    let words = [
        (application.chosen, "chosen default"),
        (application.default && !application.chosen, "default"),
        (application.deprecated.is_some(), "deprecated"),
    ];
    let words = Vec::from_iter(words.into_iter().filter(|it| it.0).map(|it| it.1));
    (!words.is_empty()).then(|| words.join(", "))
}

fn deprecation(application: &ApplicationStatus) -> Option<String> {
    application.deprecated.as_ref().map(|it| it.message.clone()).filter(|it| !it.is_empty())
}

pub(super) fn list(applications: &[ApplicationStatus]) -> String {
    let row = |application: &ApplicationStatus| {
        let problem = application.problem.as_ref().map(|problem| format!("unusable: {problem}"));
        [
            label(application),
            listed(&application.systems),
            listed(&application.built_for),
            listed(standing(application)),
            problem.or(deprecation(application)).unwrap_or_else(|| application.description.clone()),
        ]
    };
    let header = ["APPLICATION", "SYSTEMS", "BUILT FOR", "STATUS", "DESCRIPTION"];
    table(header, applications.iter().map(row))
}

pub(super) fn details(details: &ApplicationDetails) -> String {
    let status = &details.status;
    let with_standing = |it: &ApplicationStatus| match standing(it) {
        Some(standing) => format!("{} ({standing})", label(it)),
        None => label(it),
    };
    let others = details.versions.iter().filter(|it| it.version != status.version);
    let facts = [
        ("Description", status.description.clone()),
        ("Deprecated", deprecation(status).unwrap_or_default()),
        ("Unusable", status.problem.clone().unwrap_or_default()),
        ("Command", details.command.clone().unwrap_or_default()),
        ("Requires", details.requires.join(", ")),
        ("Gets", details.dependencies.join(", ")),
        ("Required by", details.required_by.join(", ")),
        ("Systems", status.systems.join(", ")),
        ("Built for", status.built_for.join(", ")),
        ("Preinstalled on", details.preinstalled_on.join(", ")),
        ("Digest", details.digest.clone().unwrap_or_default()),
        ("Other versions", Vec::from_iter(others.map(with_standing)).join(", ")),
        (
            "Links to",
            Vec::from_iter(details.documents.iter().skip(1).map(|it| &*it.name)).join(", "),
        ),
    ];
    let facts = facts.into_iter().filter(|(_, text)| !text.is_empty());
    let mut lines = vec![with_standing(status)];
    lines.extend(facts.map(|(name, text)| format!("  {name:<17}{text}")));
    if let Some(template) = details.documents.first() {
        lines.extend([String::new(), format!("{}:", template.name)]);
        lines.extend(template.text.lines().map(|line| line.replace('\t', "    ")));
    }
    Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n")
}
