//! The names in force, and what the expressions do with them.

use topcluster_xml::Element;

use super::checks::required;
use crate::error::{Cause, Result};
use crate::expression::{self, Expression, Slot, is_name};
use crate::model::{RANK, SIZE};

/// Every process holds every variable.
const MAX_VARIABLES: usize = 500;

/// The kinds are listed in the order in which their values become known.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Parameter,
    Size,
    Rank,
    Index,
    Variable,
}

struct Definition {
    name: String,
    kind: Kind,
    /// The constants by which the variable is divided. Any other use of it clears this.
    moduli: Option<Vec<Expression>>,
}

pub(super) struct Scope {
    all: Vec<Definition>,
    visible: Vec<Slot>,
}

impl Default for Scope {
    fn default() -> Self {
        let built_in = |name: &str, kind| Definition { name: name.into(), kind, moduli: None };
        let all = vec![built_in("rank", Kind::Rank), built_in("size", Kind::Size)];
        Self { all, visible: vec![RANK, SIZE] }
    }
}

impl Scope {
    pub(super) fn slots(&self) -> usize {
        self.all.len()
    }

    pub(super) fn depth(&self) -> usize {
        self.visible.len()
    }

    pub(super) fn close(&mut self, depth: usize) {
        self.visible.truncate(depth);
    }

    pub(super) fn find(&self, name: &str) -> Result<Slot, Cause> {
        let names = || self.visible.iter().map(|slot| self.all[*slot].name.as_str());
        let found = names().position(|known| known == name).map(|at| self.visible[at]);
        found.ok_or_else(|| Cause::unknown("variable", name, names()))
    }

    pub(super) fn define(&mut self, element: &Element, name: &str, kind: Kind) -> Result<Slot> {
        if !is_name(name) || name == "any" {
            return Err(Cause::BadName(name.into()).at_element(element));
        }
        if self.find(name).is_ok() {
            return Err(Cause::Redefined(name.into()).at_element(element));
        }
        let slot = self.unnamed(element, kind)?;
        self.all[slot].name = name.into();
        self.visible.push(slot);
        Ok(slot)
    }

    pub(super) fn unnamed(&mut self, element: &Element, kind: Kind) -> Result<Slot> {
        if self.all.len() >= MAX_VARIABLES {
            let cause = Cause::limit("the number of variables and loops", MAX_VARIABLES);
            return Err(cause.at_element(element));
        }
        self.all.push(Definition { name: String::new(), kind, moduli: Some(Vec::new()) });
        Ok(self.all.len() - 1)
    }

    pub(super) fn assignable(&self, element: &Element, name: &str) -> Result<Slot> {
        let slot = self.find(name).and_then(|slot| match self.all[slot].kind {
            Kind::Variable => Ok(slot),
            _ => Err(Cause::Constant(name.into())),
        });
        slot.map_err(|cause| cause.at_element(element))
    }

    pub(super) fn take_moduli(&mut self, index: Slot) -> Option<Vec<Expression>> {
        self.all[index].moduli.take()
    }

    pub(super) fn expression(&mut self, element: &Element, attribute: &str) -> Result<Expression> {
        self.constant(element, attribute, None, Some(Kind::Variable))
    }

    pub(super) fn or_zero(&mut self, element: &Element, attribute: &str) -> Result<Expression> {
        self.constant(element, attribute, Some(0.0), Some(Kind::Variable))
    }

    /// An expression that reads no name of a later kind than `latest`.
    pub(super) fn constant(
        &mut self,
        element: &Element,
        attribute: &str,
        default: Option<f64>,
        latest: Option<Kind>,
    ) -> Result<Expression> {
        if let (None, Some(default)) = (element.attribute(attribute), default) {
            return Ok(Expression::Number(default));
        }
        let text = required(element, attribute)?;
        let resolve = |name: &str| match self.find(name)? {
            slot if Some(self.all[slot].kind) <= latest => Ok(slot),
            _ => Err(Cause::TooEarly(name.into())),
        };
        let parsed = expression::parse(text, &resolve).map_err(|problem| {
            let text = text.chars().take(80).collect();
            Cause::Expression { attribute: attribute.into(), text, problem }.at_element(element)
        })?;
        parsed.visit_reads(&mut |slot, divisor| self.note_read(slot, divisor));
        Ok(parsed)
    }

    fn note_read(&mut self, slot: Slot, divisor: Option<&Expression>) {
        let divisor = divisor.filter(|divisor| {
            let mut is_constant = true;
            divisor.visit_reads(&mut |read, _| is_constant &= self.all[read].kind <= Kind::Rank);
            is_constant
        });
        match (&mut self.all[slot].moduli, divisor) {
            (Some(moduli), Some(divisor)) => moduli.push(divisor.clone()),
            (moduli, _) => *moduli = None,
        }
    }
}
