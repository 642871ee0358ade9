//! One run's jobs by what they need, and by the rules that say so.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use crate::mapping::{Deciders, Mapping};
use crate::outcome::Fate;
use crate::run::Simulated;
use crate::scenario::Scenario;
use crate::trace::{Trace, TraceJob};
use crate::workload::Requirements;

/// Of the first seed.
#[derive(Default, Serialize)]
pub struct Breakdown {
    /// With the most work first.
    pub skipped_by_need: Vec<SkippedNeed>,
    /// In the scenario's order, and then the jobs that no rule decides for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleResult>,
}

#[derive(Serialize)]
pub struct SkippedNeed {
    pub os: Option<String>,
    pub application: Option<String>,
    pub jobs: usize,
    pub users: usize,
    pub core_hours: f64,
    /// What the first of them was told.
    pub cause: String,
}

/// A job counts under two rules if one gives its system and another its application.
#[derive(Clone, Default, Serialize)]
pub struct RuleResult {
    pub line: Option<usize>,
    pub jobs: u64,
    pub core_hours: f64,
    pub skipped: u64,
    pub mean_wait_s: Option<f64>,
}

fn core_hours(job: &TraceJob) -> f64 {
    job.work() / 3600.0
}

impl Breakdown {
    pub(crate) fn new(
        trace: &Trace,
        scenario: &Scenario,
        mapping: &Mapping,
        requirements: &Requirements,
        run: &Simulated,
    ) -> Self {
        Self {
            skipped_by_need: skipped_by_need(trace, requirements, run),
            rules: by_rule(trace, scenario, mapping, run),
        }
    }
}

fn skipped_by_need(
    trace: &Trace,
    requirements: &Requirements,
    run: &Simulated,
) -> Vec<SkippedNeed> {
    let mut skipped: BTreeMap<_, Vec<&TraceJob>> = BTreeMap::new();
    for ((job, needs), outcome) in trace.jobs.iter().zip(&requirements.by_job).zip(&run.outcomes) {
        if outcome.fate == Fate::Refused {
            skipped.entry(*needs).or_default().push(job);
        }
    }
    let skipped = skipped.into_iter().map(|(needs, jobs)| SkippedNeed {
        os: requirements.system(needs).map(Into::into),
        application: requirements.package(needs).map(|package| package.name.clone()),
        jobs: jobs.len(),
        users: BTreeSet::from_iter(jobs.iter().map(|job| job.user)).len(),
        core_hours: jobs.into_iter().map(core_hours).sum(),
        cause: run.refusals.get(&needs).cloned().unwrap_or_default(),
    });
    skipped.sorted_by(|a, b| b.core_hours.total_cmp(&a.core_hours)).collect()
}

fn by_rule(
    trace: &Trace,
    scenario: &Scenario,
    mapping: &Mapping,
    run: &Simulated,
) -> Vec<RuleResult> {
    if scenario.rules.is_empty() {
        return Vec::new();
    }
    let lines = scenario.rules.iter().map(|rule| Some(scenario.source.line(rule.span())));
    let rows =
        lines.chain([None]).map(|line| (RuleResult { line, ..RuleResult::default() }, 0.0, 0.0));
    let mut rows = Vec::from_iter(rows);
    for (job, outcome) in trace.jobs.iter().zip(&run.outcomes) {
        let Deciders { system, package } = mapping.of(job);
        let first = system.or(package).unwrap_or(scenario.rules.len());
        for rule in [first].into_iter().chain(package.filter(|rule| *rule != first)) {
            let (row, waited, completed) = &mut rows[rule];
            row.jobs += 1;
            row.core_hours += core_hours(job);
            row.skipped += u64::from(outcome.fate == Fate::Refused);
            if outcome.is_completed() {
                (*waited, *completed) = (*waited + outcome.wait(), *completed + 1.0);
            }
        }
    }
    let with_mean = |(row, waited, completed): (RuleResult, f64, f64)| RuleResult {
        mean_wait_s: (completed > 0.0).then_some(waited / completed),
        ..row
    };
    rows.into_iter().map(with_mean).collect()
}
