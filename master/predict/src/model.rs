//! A model as the simulator runs it: one flat program that every rank executes.

use std::sync::Arc;

use strum::{Display, EnumString, VariantNames};

use crate::error::{Cause, Result};
use crate::expression::{Expression, Slot};

pub(crate) const RANK: Slot = 0;
pub(crate) const SIZE: Slot = 1;

/// Operations that are waited for together.
pub(crate) type Group = usize;
pub(crate) const BLOCKING: Group = 0;

/// Cheap to clone, so that each use can have its own parameters.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) program: Arc<Program>,
    /// Values that replace the defaults, by the parameter's index.
    pub(crate) given: Vec<Option<f64>>,
    /// Multiplies all computation.
    pub(crate) scale: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub(crate) outline: String,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) requirements: Vec<Expression>,
    pub(crate) code: Vec<Instruction>,
    pub(crate) loops: Vec<Loop>,
    pub(crate) slots: usize,
    pub(crate) groups: usize,
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) slot: Slot,
    pub(crate) default: Expression,
    /// Whether calibration fits this parameter.
    pub(crate) is_cost: bool,
    pub(crate) line: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Loop {
    /// Absent for `<while>`.
    pub(crate) count: Option<Expression>,
    pub(crate) index: Slot,
    /// The constants by which the body divides the index. Absent if the index has any other use.
    pub(crate) moduli: Option<Vec<Expression>>,
    /// Whether the body changes a variable that outlives a turn.
    pub(crate) assigns: bool,
    /// The first instruction of a turn, and the first after the loop.
    pub(crate) body: usize,
    pub(crate) exit: usize,
}

#[derive(Debug)]
pub(crate) struct Instruction {
    pub(crate) operation: Operation,
    pub(crate) line: u32,
}

#[derive(Debug)]
pub(crate) enum Operation {
    Assign(Slot, Expression),
    Compute(Expression),
    Jump(usize),
    JumpUnless(Expression, usize),
    Call(usize),
    Return,
    Enter(usize),
    LeaveUnless(Expression, usize),
    Repeat(usize),
    Exchange(Box<Exchange>),
    /// Waits for one group, or for all groups if none is named.
    Wait(Option<Group>),
    Collective {
        kind: Collective,
        root: Expression,
        bytes: Expression,
    },
}

#[derive(Debug)]
pub(crate) struct Exchange {
    pub(crate) send: Option<Send>,
    pub(crate) receive: Option<Receive>,
    pub(crate) group: Group,
}

#[derive(Debug)]
pub(crate) struct Send {
    pub(crate) to: Expression,
    pub(crate) bytes: Expression,
    pub(crate) tag: Expression,
}

/// An absent source or tag matches any.
#[derive(Debug)]
pub(crate) struct Receive {
    pub(crate) from: Option<Expression>,
    pub(crate) tag: Option<Expression>,
    pub(crate) source_into: Option<Slot>,
    pub(crate) tag_into: Option<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Collective {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

impl Model {
    pub fn set(&mut self, name: &str, value: f64) -> Result<()> {
        let names = || self.program.parameters.iter().map(|parameter| parameter.name.as_str());
        let index = names().position(|known| known == name);
        let index = index.ok_or_else(|| Cause::unknown("parameter", name, names()).at(0))?;
        self.program.parameters[index].check(value).map_err(|cause| cause.at(0))?;
        self.given[index] = Some(value);
        Ok(())
    }

    /// A text that is the same for two documents that differ only in layout and comments.
    pub fn outline(&self) -> &str {
        &self.program.outline
    }

    pub fn admits(&self, processes: u32) -> bool {
        let slots = self.slots(processes);
        self.program.requirements.iter().all(|test| test.value(&slots).abs() > 0.0)
    }

    /// The variables with which rank 0 starts.
    pub(crate) fn slots(&self, processes: u32) -> Vec<f64> {
        let mut slots = vec![0.0; self.program.slots];
        slots[SIZE] = processes.into();
        for (parameter, given) in self.program.parameters.iter().zip(&self.given) {
            slots[parameter.slot] = given.unwrap_or_else(|| parameter.default.value(&slots));
        }
        slots
    }
}

impl Parameter {
    pub(crate) fn check(&self, value: f64) -> Result<(), Cause> {
        let wrong = |expected| Err(Cause::value(format!("`{}`", self.name), expected, value));
        match value {
            _ if !value.is_finite() => wrong("a finite number"),
            ..=0.0 if self.is_cost => wrong("a positive number of seconds"),
            _ => Ok(()),
        }
    }
}
