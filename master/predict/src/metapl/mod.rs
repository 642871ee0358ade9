//! Compiles a MetaPL document in one pass. A name must be defined before it is used, which also
//! rules out recursion.

mod messages;
mod scope;
mod statements;

use std::collections::HashMap;
use std::sync::Arc;

use topcluster_xml::{Element, Limits};

use crate::error::{Cause, Error, Result};
use crate::expression::Slot;
use crate::model::{Group, Instruction, Model, Operation, Parameter, Program};
use scope::{Kind, Scope};

/// Of a model, a site file or a file of runs.
pub const MAX_FILE_BYTES: usize = 1 << 20;
const LIMITS: Limits = Limits { bytes: MAX_FILE_BYTES, depth: 64, elements: 5000 };

impl Model {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        Self::from_element(&topcluster_xml::parse(bytes, &LIMITS)?)
    }

    /// For a model that stands inside another document, whose lines its errors then name.
    pub fn from_element(root: &Element) -> Result<Self> {
        let line = root.position.line;
        if root.name != "metapl" {
            return Err(Cause::NotAModel(root.name.clone()).at(line));
        }
        let known = ["version", "name", "scale", "schemaLocation", "noNamespaceSchemaLocation"];
        check_container(root, &known)?;
        if let Some(version) = root.attribute("version").filter(|version| version.trim() != "1") {
            return Err(Cause::Version(version.into()).at(line));
        }
        let mut compiler = Compiler::default();
        if outline(root, &mut compiler.program.outline) > LIMITS.elements {
            let what = "the number of elements in the model";
            return Err(Cause::Limit { what, limit: LIMITS.elements as u64 }.at(line));
        }
        let scale = compiler.scope.constant(root, "scale", Some(1.0), None)?.value(&[]);
        if !(scale > 0.0 && scale.is_finite()) {
            return Err(Cause::value("`scale`", "a positive number", scale).at(line));
        }
        compiler.block(&root.children, true)?;
        let Compiler { mut program, scope, groups, .. } = compiler;
        if program.code.is_empty() {
            return Err(misplaced(root, "has nothing to run; add <compute> or a message"));
        }
        program.slots = scope.slots();
        program.groups = groups.len() + 1;
        let given = vec![None; program.parameters.len()];
        let model = Self { program: Arc::new(program), given, scale };
        let slots = model.slots(1);
        for parameter in &model.program.parameters {
            parameter.check(slots[parameter.slot]).map_err(|cause| cause.at(parameter.line))?;
        }
        Ok(model)
    }
}

#[derive(Default)]
struct Compiler {
    program: Program,
    scope: Scope,
    procedures: HashMap<String, Procedure>,
    groups: HashMap<String, Group>,
    /// How many statements so far change an existing variable.
    assignments: usize,
}

#[derive(Clone)]
struct Procedure {
    entry: usize,
    arguments: Vec<(String, Slot)>,
    assigns: bool,
}

impl Compiler {
    /// Returns its address.
    fn emit(&mut self, element: &Element, operation: Operation) -> usize {
        self.program.code.push(Instruction { operation, line: element.position.line });
        self.program.code.len() - 1
    }

    /// Points the jump at `address` to the next instruction.
    fn land(&mut self, address: usize) {
        let here = self.program.code.len();
        if let Operation::Jump(target) | Operation::JumpUnless(_, target) =
            &mut self.program.code[address].operation
        {
            *target = here;
        }
    }

    fn parameter(&mut self, element: &Element) -> Result<()> {
        check_leaf(element, &["name", "value"])?;
        let default = self.scope.constant(element, "value", None, Some(Kind::Parameter))?;
        let name = required(element, "name")?;
        let slot = self.scope.define(element, name, Kind::Parameter)?;
        let (is_cost, line) = (element.name == "cost", element.position.line);
        self.program.parameters.push(Parameter { name: name.into(), slot, default, is_cost, line });
        Ok(())
    }

    fn requirement(&mut self, element: &Element) -> Result<()> {
        check_leaf(element, &["test"])?;
        let test = self.scope.constant(element, "test", None, Some(Kind::Size))?;
        self.program.requirements.push(test);
        Ok(())
    }

    fn procedure(&mut self, element: &Element) -> Result<()> {
        check_container(element, &["name", "arguments"])?;
        let name = required(element, "name")?;
        let over = self.emit(element, Operation::Jump(0));
        let (outer, assignments) = (self.scope.depth(), self.assignments);
        let mut arguments = Vec::new();
        let listed = element.attribute("arguments").unwrap_or_default();
        for argument in listed.split([' ', ',']).filter(|argument| !argument.is_empty()) {
            if argument == "procedure" {
                return Err(Cause::Redefined(argument.into()).at(element.position.line));
            }
            let slot = self.scope.define(element, argument, Kind::Variable)?;
            arguments.push((argument.into(), slot));
        }
        self.block(&element.children, false)?;
        self.scope.close(outer);
        self.emit(element, Operation::Return);
        self.land(over);
        let assigns = self.assignments > assignments;
        match self.procedures.insert(name.into(), Procedure { entry: over + 1, arguments, assigns })
        {
            Some(_) => Err(Cause::Redefined(name.into()).at(element.position.line)),
            None => Ok(()),
        }
    }
}

/// Returns the number of elements.
fn outline(element: &Element, text: &mut String) -> usize {
    text.extend(["<", &element.name]);
    for attribute in &element.attributes {
        text.extend([" ", &attribute.name, "="]);
        text.extend(attribute.value.split_whitespace());
    }
    let below: usize = element.children.iter().map(|child| outline(child, text)).sum();
    text.push('>');
    below + 1
}

fn misplaced(element: &Element, rule: &'static str) -> Error {
    Cause::Misplaced { element: element.name.clone(), rule }.at(element.position.line)
}

fn required<'a>(element: &'a Element, attribute: &str) -> Result<&'a str> {
    element.attribute(attribute).map(str::trim).ok_or_else(|| {
        Cause::Missing { element: element.name.clone(), attribute: attribute.into() }
            .at(element.position.line)
    })
}

fn check_container(element: &Element, attributes: &[&str]) -> Result<()> {
    let names = element.attributes.iter().map(|attribute| attribute.name.as_str());
    if let Some(stray) = names.into_iter().find(|name| !attributes.contains(name)) {
        let cause = Cause::unknown("attribute", stray, attributes.iter().copied());
        return Err(cause.at(element.position.line));
    }
    if !element.text.trim().is_empty() {
        return Err(misplaced(element, "cannot hold text; values go in attributes"));
    }
    Ok(())
}

fn check_leaf(element: &Element, attributes: &[&str]) -> Result<()> {
    if !element.children.is_empty() {
        return Err(misplaced(element, "cannot hold other elements"));
    }
    check_container(element, attributes)
}
