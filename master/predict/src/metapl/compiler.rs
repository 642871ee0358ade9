//! The program that is being built.

use std::collections::HashMap;

use topcluster_xml::Element;

use super::scope::Scope;
use crate::expression::Slot;
use crate::model::{Group, Instruction, Operation, Program};

#[derive(Default)]
pub(super) struct Compiler {
    pub(super) program: Program,
    pub(super) scope: Scope,
    pub(super) procedures: HashMap<String, Procedure>,
    pub(super) groups: HashMap<String, Group>,
    /// How many statements so far change an existing variable.
    pub(super) assignments: usize,
}

#[derive(Clone)]
pub(super) struct Procedure {
    pub(super) entry: usize,
    pub(super) arguments: Vec<(String, Slot)>,
    pub(super) assigns: bool,
}

impl Compiler {
    /// Appends an instruction, and returns its address.
    pub(super) fn emit(&mut self, element: &Element, operation: Operation) -> usize {
        self.program.code.push(Instruction { operation, line: element.position.line });
        self.program.code.len() - 1
    }

    /// Points the jump at `address` to the next instruction.
    pub(super) fn land(&mut self, address: usize) {
        let here = self.program.code.len();
        if let Operation::Jump(target) | Operation::JumpUnless(_, target) =
            &mut self.program.code[address].operation
        {
            *target = here;
        }
    }
}
