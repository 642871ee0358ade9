//! The alert rules that the master's package ships.

use std::process::Command;

use topcluster_integration_tests::{checkout, run};

const RULES: &str = "packaging/alerts.yml";
const CASES: &str = "integration-tests/tests/dashboard/alerts.yml";
/// Only some sites have these, and the standby's test looks for them.
pub(crate) const OPTIONAL: [&str; 2] = [
    "topcluster_certificate_expiry_timestamp_seconds",
    "topcluster_standby_seen_timestamp_seconds",
];

fn read(path: &str) -> String {
    std::fs::read_to_string(checkout(path)).unwrap()
}

#[test]
fn prometheus_accepts_the_rules_and_each_fires_when_it_should() {
    let promtool = |words: &[&str], file| {
        run(Command::new("promtool").args(words).arg(checkout(file)), b"").assert_code(0)
    };
    promtool(&["check", "rules", "--lint-fatal"], RULES);
    promtool(&["test", "rules"], CASES);
    let cases = read(CASES);
    for alert in read(RULES).lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(alert), "no case has {alert}");
    }
}

/// A rule that names a metric or a state which no master has would never fire.
pub(super) fn assert_the_rules_read_only(metrics: &str) {
    let (rules, mut checked) = (read(RULES), 0);
    for (at, _) in rules.match_indices("topcluster_") {
        let end = rules[at..].find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap();
        let (name, rest) = rules[at..].split_at(end);
        let is_known = metrics.contains(&format!("# TYPE {name} ")) || OPTIONAL.contains(&name);
        assert!(is_known, "no master has {name}");
        let Some((selector, _)) = rest.strip_prefix('{').and_then(|it| it.split_once('}')) else {
            continue;
        };
        let (label, values) = selector.split_once('=').unwrap();
        for value in values.trim_matches(['~', '"']).split('|') {
            let series = format!("{name}{{{}=\"{value}\"}}", label.trim_end_matches('!'));
            assert!(metrics.contains(&series), "no master has {series}");
            checked += 1;
        }
    }
    assert!(checked > 0);
}
