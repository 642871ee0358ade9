//! Walks an action and those that it refers to, and collects the steps of one node.
//!
//! A node's role changes from job to job, so `deploy` is cut at its first located step or barrier:
//! what comes before is the installation, and the rest runs for every job.

use std::path::Path;

use crate::bundle::Bundle;
use crate::document::{Kind, Statement};
use crate::error::{At, Cause, Error};
use crate::expand::Scope;
use crate::location::Location;
use crate::merge::Definitions;
use crate::operations::Context;
use crate::plan::{EnvChange, Operation, Step};
use crate::platform::Platform;

const MAX_STEPS: usize = 10_000;
const MAX_DEPTH: usize = 64;
/// The steps that run for each job.
pub(crate) const PER_JOB: [(&str, Part); 3] =
    [("deploy", Part::AfterCut), ("start", Part::Whole), ("stop", Part::Whole)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    BeforeCut,
    AfterCut,
}

/// The template, and the node for which its actions are instantiated.
#[derive(Clone, Copy)]
pub(crate) struct Walk<'a> {
    pub definitions: &'a Definitions,
    pub bundle: &'a Bundle,
    pub scope: &'a Scope<'a>,
    pub prefix: &'a Path,
    /// Without a platform, every branch is taken.
    pub platform: Option<&'a Platform>,
    /// The node's name and rank. Without them, the steps of every node are taken.
    pub node: Option<(&'a str, u32)>,
    /// The steps run where the bundle was gathered, so they can read files that it lacks.
    pub is_trial: bool,
}

/// A statement that applies, with what it inherits from those around it.
#[derive(Clone, Copy)]
pub(crate) struct Chosen<'a> {
    pub statement: &'a Statement,
    pub root: bool,
    pub outside: bool,
}

/// An action with its references and conditions resolved.
#[derive(Default)]
pub(crate) struct Outline<'a> {
    pub steps: Vec<Chosen<'a>>,
    /// How many steps come before the cut, and what causes it.
    pub cut: Option<(usize, &'a At)>,
    open: Vec<&'a str>,
    visited: usize,
}

impl<'a> Outline<'a> {
    pub(crate) fn part(&self, part: Part) -> &[Chosen<'a>] {
        let cut = self.cut.map_or(self.steps.len(), |(index, _)| index);
        match part {
            Part::Whole => &self.steps,
            Part::BeforeCut => &self.steps[..cut],
            Part::AfterCut => &self.steps[cut..],
        }
    }
}

#[derive(Clone, Copy)]
struct Inherited {
    applies: bool,
    root: bool,
    outside: bool,
    depth: usize,
}

#[derive(Default)]
pub(crate) struct Instance {
    pub steps: Vec<Step>,
    /// The changes that outlive the action.
    pub exports: Vec<EnvChange>,
}

impl<'a> Walk<'a> {
    /// An action that is not defined has no steps.
    pub(crate) fn outline(&self, action: &str) -> Result<Outline<'a>, Error> {
        let mut outline = Outline::default();
        if let Some((name, entry)) = self.definitions.actions.get_key_value(action) {
            outline.open.push(name);
            let top = Inherited { applies: true, root: false, outside: false, depth: 0 };
            self.visit_all(&entry.item.body, top, &mut outline)?;
        }
        Ok(outline)
    }

    fn visit_all(
        &self,
        body: &'a [Statement],
        around: Inherited,
        outline: &mut Outline<'a>,
    ) -> Result<(), Error> {
        body.iter().try_for_each(|statement| self.visit(statement, around, outline))
    }

    /// Statements that do not apply are walked too, so that every node meets every barrier.
    fn visit(
        &self,
        statement: &'a Statement,
        around: Inherited,
        outline: &mut Outline<'a>,
    ) -> Result<(), Error> {
        let at = &statement.at;
        outline.visited += 1;
        if outline.visited > MAX_STEPS {
            return Err(at.too_many("steps in one action", MAX_STEPS));
        }
        if around.depth == MAX_DEPTH {
            return Err(at.too_many("levels of actions", MAX_DEPTH));
        }
        let (on_platform, on_node, is_located) = self.conditions(statement)?;
        let can_apply = on_platform || !statement.otherwise.is_empty();
        if (around.applies && can_apply && is_located) || statement.kind == Kind::Barrier {
            outline.cut.get_or_insert((outline.steps.len(), at));
        }
        let inner = Inherited {
            applies: around.applies && on_platform && on_node,
            root: statement.flag("root").unwrap_or(around.root),
            outside: statement.flag("outside").unwrap_or(around.outside),
            depth: around.depth + 1,
        };
        match statement.kind {
            Kind::If => {
                self.visit_all(&statement.then, inner, outline)?;
                let applies = around.applies && (!inner.applies || self.platform.is_none());
                self.visit_all(&statement.otherwise, Inherited { applies, ..inner }, outline)?;
            }
            Kind::Actionref => {
                let name = statement.text.as_str();
                if outline.open.contains(&name) {
                    let open = outline.open.iter().copied();
                    return Err(at.error(Cause::cycle("actions", open, name)));
                }
                outline.open.push(name);
                self.visit_all(&self.definitions.action(name, at)?.body, inner, outline)?;
                outline.open.pop();
            }
            kind if inner.applies || kind == Kind::Barrier => {
                outline.steps.push(Chosen { statement, root: inner.root, outside: inner.outside });
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the platform and the node match, and whether the node matters at all.
    fn conditions(&self, statement: &Statement) -> Result<(bool, bool, bool), Error> {
        let at = &statement.at;
        // Only the template's own properties count, so that a job's values cannot move the cut.
        let own = Scope::new(&self.definitions.properties);
        let value = |name| statement.get(name).map(|text| own.text(text, at)).transpose();
        let (os, architecture) = (value("os")?, value("architecture")?);
        let on_platform =
            self.platform.is_none_or(|p| p.matches(os.as_deref(), architecture.as_deref()));
        let Some(text) = value("location")? else { return Ok((on_platform, true, false)) };
        let location = Location::parse(&text).map_err(|cause| at.error(cause))?;
        let on_node = self.node.is_none_or(|(name, rank)| location.includes(name, rank));
        Ok((on_platform, on_node, !location.is_everywhere()))
    }

    pub(crate) fn instantiate(&self, action: &str, part: Part) -> Result<Instance, Error> {
        let Self { bundle, scope, prefix, platform, is_trial, .. } = *self;
        let mut instance = Instance::default();
        for chosen in self.outline(action)?.part(part) {
            let Chosen { statement, root, outside } = *chosen;
            let origin = format!("{}:{}", statement.at.origin.file, statement.at.line);
            let context = Context { bundle, scope, prefix, platform, is_trial, statement };
            for operation in context.operations()? {
                let leaves_prefix = target(&operation).is_some_and(|to| self.is_elsewhere(to));
                let mut repeated = root || outside || leaves_prefix;
                match &operation {
                    Operation::Env(change) if statement.flag("export") != Some(false) => {
                        instance.exports.push(change.clone());
                    }
                    // The source is in the working directory, which a kept build does not have.
                    Operation::Copy { from, .. } | Operation::Unpack { from, .. }
                        if leaves_prefix && from.is_relative() =>
                    {
                        instance.steps.iter_mut().for_each(|earlier| earlier.repeated = true);
                    }
                    _ => {}
                }
                repeated &= operation != Operation::Barrier;
                instance.steps.push(Step { origin: origin.clone(), repeated, operation });
            }
            if instance.steps.len() > MAX_STEPS {
                return Err(statement.at.too_many("steps in one action", MAX_STEPS));
            }
        }
        Ok(instance)
    }

    fn is_elsewhere(&self, path: &Path) -> bool {
        let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
        path.is_absolute() && (climbs || !path.starts_with(self.prefix))
    }
}

fn target(operation: &Operation) -> Option<&Path> {
    match operation {
        Operation::Fetch { to, .. }
        | Operation::FetchList { to, .. }
        | Operation::Unpack { to, .. }
        | Operation::Copy { to, .. }
        | Operation::Write { to, .. } => Some(to),
        _ => None,
    }
}
