//! Which of a scenario's rules give each job of a log its system and its application.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::error::{Mismatch, ReplayError, ScenarioError, hint};
use crate::field::Field;
use crate::scenario::{Rule, Scenario};
use crate::trace::{Trace, TraceJob};

/// Indices of rules. The first that matches and gives one of the two decides that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Deciders {
    pub(crate) system: Option<usize>,
    pub(crate) package: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Mapping {
    by_origin: Vec<Deciders>,
    /// What optional rules did not find, with its line.
    pub(crate) passed: Vec<(usize, Mismatch)>,
}

struct Matcher<'a> {
    scenario: &'a Scenario,
    trace: &'a Trace,
    /// For each field, the origins that have each name.
    origins: [BTreeMap<&'a str, Vec<usize>>; Field::ALL.len()],
    mapping: Mapping,
}

impl Mapping {
    /// Takes the whole log, so that a rule is not blamed when only the first jobs are replayed.
    pub(crate) fn new(trace: &Trace, scenario: &Scenario) -> Result<Self, ReplayError> {
        let by_origin = vec![Deciders::default(); trace.origins.len()];
        let mut matcher = Matcher {
            scenario,
            trace,
            origins: Default::default(),
            mapping: Self { by_origin, passed: Vec::new() },
        };
        for (at, origin) in trace.origins.iter().enumerate() {
            let named = matcher.origins.iter_mut().zip(origin).filter(|(_, name)| !name.is_empty());
            named.for_each(|(origins, name)| origins.entry(name).or_default().push(at));
        }
        for (index, rule) in scenario.rules.iter().enumerate() {
            matcher.apply(index, rule.get_ref(), rule.span())?;
        }
        Ok(matcher.mapping)
    }

    pub(crate) fn of(&self, job: &TraceJob) -> Deciders {
        self.by_origin[job.origin as usize]
    }
}

impl Matcher<'_> {
    fn apply(&mut self, index: usize, rule: &Rule, span: Range<usize>) -> Result<(), ReplayError> {
        let (mut matching, passed) = (None::<BTreeSet<usize>>, self.mapping.passed.len());
        for (field, names) in rule.conditions() {
            let mut found = self.with_any(rule, field, &names.get_ref().0, &names.span())?;
            found.retain(|at| matching.as_ref().is_none_or(|earlier| earlier.contains(at)));
            matching = Some(found);
        }
        let (is_for_the_rest, all) = (matching.is_none(), 0..self.mapping.by_origin.len());
        let (mut decides, mut earlier) = (false, None);
        for at in matching.map_or_else(|| all.collect(), Vec::from_iter) {
            let Deciders { system, package } = &mut self.mapping.by_origin[at];
            for (decider, gives) in [(system, &rule.os), (package, &rule.application)] {
                match gives.as_ref().map(|_| *decider.get_or_insert(index)) {
                    Some(first) if first == index => decides = true,
                    first => earlier = earlier.or(first),
                }
            }
        }
        let line = |rule: usize| self.scenario.source.line(self.scenario.rules[rule].span());
        match earlier {
            _ if decides || is_for_the_rest => Ok(()),
            Some(earlier) => self.miss(rule, span, Mismatch::Shadowed(line(earlier))),
            None if self.mapping.passed.len() > passed => Ok(()),
            None => self.miss(rule, span, Mismatch::NoJob),
        }
    }

    /// The origins that have one of these names.
    fn with_any(
        &mut self,
        rule: &Rule,
        field: Field,
        names: &[String],
        span: &Range<usize>,
    ) -> Result<BTreeSet<usize>, ReplayError> {
        let mut found = BTreeSet::new();
        if self.origins[field as usize].is_empty() {
            let is_sacct = self.trace.format == "sacct";
            self.miss(rule, span.clone(), Mismatch::NoField { field, is_sacct })?;
            return Ok(found);
        }
        for name in names {
            let known = &self.origins[field as usize];
            let start = name.split('*').next().unwrap_or_default();
            let near = known.range(start..).take_while(|(other, _)| other.starts_with(start));
            if let Some(cut) = self.cut_short(field, name, near.clone().map(|(other, _)| *other)) {
                let cause = ScenarioError::CutShort { field, name: cut.escape_debug().to_string() };
                return Err(self.scenario.source.error(span.clone(), cause));
            }
            let mut matching = near.filter(|(other, _)| matches(name, other)).peekable();
            if matching.peek().is_some() {
                found.extend(matching.flat_map(|(_, origins)| origins));
                continue;
            }
            // A suggestion takes a look at every name, and a remark needs none.
            let hint = hint(name, known.keys().copied().take_while(|_| !rule.optional));
            self.miss(rule, span.clone(), Mismatch::NoName { field, name: name.clone(), hint })?;
        }
        Ok(found)
    }

    /// A name that `sacct` has cut off with a `+`, and whose whole might match. `near` are those
    /// that begin as the pattern does.
    fn cut_short<'a>(
        &self,
        field: Field,
        pattern: &str,
        mut near: impl Iterator<Item = &'a str>,
    ) -> Option<String> {
        if !self.trace.is_aligned || pattern.ends_with('+') {
            return None;
        }
        let mut starts =
            pattern.char_indices().skip(1).map(|(end, _)| format!("{}+", &pattern[..end]));
        let is_open =
            |name: &&str| name.ends_with('+') && pattern.contains('*') && !matches(pattern, name);
        let shorter = starts.find(|cut| self.origins[field as usize].contains_key(cut.as_str()));
        shorter.filter(|cut| !matches(pattern, cut)).or_else(|| near.find(is_open).map(Into::into))
    }

    fn miss(
        &mut self,
        rule: &Rule,
        span: Range<usize>,
        cause: Mismatch,
    ) -> Result<(), ReplayError> {
        if !rule.optional {
            return Err(self.scenario.source.error(span, ScenarioError::Unmatched(cause)));
        }
        self.mapping.passed.push((self.scenario.source.line(span), cause));
        Ok(())
    }
}

/// `*` in the pattern stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[test]
fn a_star_stands_for_any_text() {
    for pattern in ["bio-lab", "*", "bio*", "*lab", "b*-*b", "bio-lab*", "**o*"] {
        assert!(matches(pattern, "bio-lab"), "{pattern}");
    }
    for pattern in ["bio", "lab*", "*bio", "bio-lab*b", "b*x*b"] {
        assert!(!matches(pattern, "bio-lab"), "{pattern}");
    }
}
