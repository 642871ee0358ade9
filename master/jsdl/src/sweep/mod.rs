//! Parameter sweeps, counted when read and expanded one member at a time.
//!
//! The assignments of one sweep advance together. At each of its steps its nested sweeps run in
//! full, and sweeps that stand side by side run one after another.

mod function;
mod select;
mod target;
mod xpath;

use std::borrow::Cow;

use topcluster_xml::Element;

use self::function::Function;
use self::select::Index;
use self::target::Target;
use crate::element::Jsdl;
use crate::error::{Cause, ReadError, Result};
use crate::limits::{MAX_ARRAY_MEMBERS, MAX_SWEEP_PARAMETERS};
use crate::notes::Notes;
use crate::vocabulary::FUNCTIONS;

#[derive(Clone, Debug, Default)]
pub(crate) struct Sweeps(Vec<Sweep>);

#[derive(Clone, Debug)]
struct Sweep {
    assignments: Vec<Assignment>,
    nested: Sweeps,
    job_count: u64,
}

#[derive(Clone, Debug)]
struct Assignment {
    targets: Vec<Target>,
    function: Function,
}

impl Sweep {
    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.assignments.iter().flat_map(|assignment| &assignment.targets)
    }
}

impl Sweeps {
    pub(crate) fn read(sweeps: &[Element], template: &Element, notes: &mut Notes) -> Result<Self> {
        if sweeps.is_empty() {
            return Ok(Self::default());
        }
        let index = Index::of(template);
        Reader { index, notes, enclosing: Vec::new(), parameters: 0 }.sweeps(sweeps.iter())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn vary_the_placeholder(&self) -> bool {
        self.vary(|target| target.is_for_scheduler)
    }

    fn vary(&self, is_wanted: fn(&Target) -> bool) -> bool {
        self.0.iter().any(|sweep| sweep.targets().any(is_wanted) || sweep.nested.vary(is_wanted))
    }

    /// The indices of up to `most` members that between them name all the applications that any does.
    /// There are none if all name the same.
    pub(crate) fn members_by_application(&self, most: usize) -> Vec<u64> {
        let mut found = Vec::new();
        if self.vary(|target| target.is_application) {
            self.collect_by_application(0, most, &mut found);
        }
        found
    }

    fn collect_by_application(&self, mut first: u64, most: usize, found: &mut Vec<u64>) {
        found.extend(self.is_empty().then_some(first));
        for sweep in &self.0 {
            let per_step = sweep.nested.job_count();
            let varies = sweep.targets().any(|target| target.is_application);
            for step in 0..if varies { sweep.job_count / per_step } else { 1 } {
                if found.len() >= most {
                    return;
                }
                sweep.nested.collect_by_application(first + step * per_step, most, found);
            }
            first += sweep.job_count;
        }
    }

    pub(crate) fn job_count(&self) -> u64 {
        self.0.iter().map(|sweep| sweep.job_count).sum::<u64>().max(1)
    }

    /// The template with the values of the member at `index`, which is below the job count.
    pub(crate) fn member<'a>(&self, template: &'a Element, index: u64) -> Cow<'a, Element> {
        let mut changes = Vec::new();
        self.collect_changes(index, &mut changes);
        // Replacing from the right leaves the offsets of the other replacements valid.
        changes.sort_by_key(|(target, _)| std::cmp::Reverse(target.bytes.start));
        let mut member = Cow::Borrowed(template);
        for (target, value) in changes {
            target.replace(member.to_mut(), &value);
        }
        member
    }

    fn collect_changes<'a>(&'a self, mut index: u64, changes: &mut Vec<(&'a Target, String)>) {
        for sweep in &self.0 {
            if index >= sweep.job_count {
                index -= sweep.job_count;
                continue;
            }
            let per_step = sweep.nested.job_count();
            for Assignment { targets, function } in &sweep.assignments {
                let value = function.value(index / per_step);
                changes.extend(targets.iter().map(|target| (target, value.clone())));
            }
            return sweep.nested.collect_changes(index % per_step, changes);
        }
    }
}

struct Reader<'a> {
    index: Index<'a>,
    notes: &'a mut Notes,
    /// The targets of the sweep being read and of those around it, which one member sets together.
    enclosing: Vec<Target>,
    parameters: usize,
}

impl Reader<'_> {
    fn sweeps<'e>(&mut self, elements: impl Iterator<Item = &'e Element>) -> Result<Sweeps> {
        let mut sweeps = Sweeps::default();
        for element in elements {
            sweeps.0.push(self.sweep(element)?);
            within_job_limit(element, sweeps.job_count())?;
        }
        Ok(sweeps)
    }

    fn sweep(&mut self, element: &Element) -> Result<Sweep> {
        let outer_targets = self.enclosing.len();
        let mut assignments = Vec::new();
        let mut steps = None;
        for child in element.all(&["Assignment"]) {
            let assignment = self.assignment(child)?;
            let length = assignment.function.len();
            let expected = *steps.get_or_insert(length);
            if length != expected {
                return Err(Cause::UnevenAssignments(expected, length).at(child));
            }
            assignments.push(assignment);
        }
        let steps = steps.ok_or_else(|| ReadError::missing(element, "an <Assignment>"))?;
        let nested = self.sweeps(element.all(&["Sweep"]))?;
        self.enclosing.truncate(outer_targets);
        let job_count = within_job_limit(element, steps.saturating_mul(nested.job_count()))?;
        Ok(Sweep { assignments, nested, job_count })
    }

    fn assignment(&mut self, element: &Element) -> Result<Assignment> {
        match element.all(&["DocumentNode", "FileSweep"]).count() {
            0 => return Err(ReadError::missing(element, "a <DocumentNode>")),
            parameters => self.parameters += parameters,
        }
        if self.parameters > MAX_SWEEP_PARAMETERS {
            let what = "the number of swept parameters";
            return Err(ReadError::over_limit(element, what, MAX_SWEEP_PARAMETERS as u64));
        }
        let mut targets = Vec::new();
        for node in element.all(&["DocumentNode"]) {
            let path =
                node.find(&["Match"])?.ok_or_else(|| ReadError::missing(node, "a <Match>"))?;
            let Some(target) = Target::read(path, &mut self.index, self.notes)? else { continue };
            if let Some(other) = self.enclosing.iter().find(|other| other.overlaps(&target)) {
                return Err(Cause::MatchesOverlap(other.line).at(path));
            }
            self.enclosing.push(target.clone());
            targets.push(target);
        }
        let function = element.one_of(FUNCTIONS)?.ok_or_else(|| {
            ReadError::missing(element, "<Values>, <LoopInteger> or <LoopDouble>")
        })?;
        Ok(Assignment { targets, function: Function::read(function)? })
    }
}

fn within_job_limit(element: &Element, jobs: u64) -> Result<u64> {
    if jobs > MAX_ARRAY_MEMBERS {
        return Err(ReadError::over_limit(element, "the number of jobs", MAX_ARRAY_MEMBERS));
    }
    Ok(jobs)
}
