//! Definitions, variables, computation and control flow.

use strum::VariantNames;
use topcluster_xml::Element;

use super::checks::{check_container, check_leaf, misplaced, required};
use super::compiler::{Compiler, Procedure};
use super::scope::Kind;
use crate::error::{Cause, Result};
use crate::model::{Collective, Loop, Operation, Parameter};

const ELEMENTS: &str = "parameter cost require procedure let set compute loop while if else call \
                        send recv isend irecv sendrecv wait";

impl Compiler {
    pub(super) fn block(&mut self, elements: &[Element], is_top: bool) -> Result<()> {
        let outer = self.scope.depth();
        let mut elements = elements.iter().peekable();
        while let Some(element) = elements.next() {
            match element.name.as_str() {
                "parameter" | "cost" | "require" | "procedure" if !is_top => {
                    return Err(misplaced(element, "must stand directly inside <metapl>"));
                }
                "parameter" | "cost" => self.parameter(element)?,
                "require" => self.requirement(element)?,
                "procedure" => self.procedure(element)?,
                "if" => self.condition(element, elements.next_if(|next| next.name == "else"))?,
                "else" => return Err(misplaced(element, "must come directly after </if>")),
                "let" | "set" => self.assignment(element)?,
                "compute" => {
                    check_leaf(element, &["name", "seconds"])?;
                    let seconds = self.scope.expression(element, "seconds")?;
                    self.emit(element, Operation::Compute(seconds));
                }
                "loop" | "while" => self.repetition(element)?,
                "call" => self.call(element)?,
                "send" | "recv" | "isend" | "irecv" | "sendrecv" => self.exchange(element)?,
                "wait" => self.wait(element)?,
                name => {
                    let known = ELEMENTS.split(' ').chain(Collective::VARIANTS.iter().copied());
                    let unknown = |_| Cause::unknown("element", name, known).at_element(element);
                    self.collective(element, name.parse().map_err(unknown)?)?;
                }
            }
        }
        self.scope.close(outer);
        Ok(())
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
                return Err(Cause::Redefined(argument.into()).at_element(element));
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
            Some(_) => Err(Cause::Redefined(name.into()).at_element(element)),
            None => Ok(()),
        }
    }

    fn assignment(&mut self, element: &Element) -> Result<()> {
        check_leaf(element, &["name", "value"])?;
        let value = self.scope.expression(element, "value")?;
        let name = required(element, "name")?;
        let slot = if element.name == "let" {
            self.scope.define(element, name, Kind::Variable)?
        } else {
            self.assignments += 1;
            self.scope.assignable(element, name)?
        };
        self.emit(element, Operation::Assign(slot, value));
        Ok(())
    }

    fn condition(&mut self, element: &Element, otherwise: Option<&Element>) -> Result<()> {
        check_container(element, &["test"])?;
        let test = self.scope.expression(element, "test")?;
        let mut jump = self.emit(element, Operation::JumpUnless(test, 0));
        self.block(&element.children, false)?;
        if let Some(otherwise) = otherwise {
            check_container(otherwise, &[])?;
            let over = self.emit(otherwise, Operation::Jump(0));
            self.land(std::mem::replace(&mut jump, over));
            self.block(&otherwise.children, false)?;
        }
        self.land(jump);
        Ok(())
    }

    fn repetition(&mut self, element: &Element) -> Result<()> {
        let is_counted = element.name == "loop";
        check_container(element, if is_counted { &["count", "index"] } else { &["test"] })?;
        let count = is_counted.then(|| self.scope.expression(element, "count")).transpose()?;
        let (outer, assignments) = (self.scope.depth(), self.assignments);
        let index = match element.attribute("index") {
            Some(name) => self.scope.define(element, name.trim(), Kind::Index)?,
            None => self.scope.unnamed(element, Kind::Index)?,
        };
        let id = self.program.loops.len();
        self.program.loops.push(Loop::default());
        let body = self.emit(element, Operation::Enter(id)) + 1;
        if !is_counted {
            let test = self.scope.expression(element, "test")?;
            self.emit(element, Operation::LeaveUnless(test, id));
        }
        self.block(&element.children, false)?;
        self.scope.close(outer);
        let exit = self.emit(element, Operation::Repeat(id)) + 1;
        let (moduli, assigns) = (self.scope.take_moduli(index), self.assignments > assignments);
        self.program.loops[id] = Loop { count, index, moduli, assigns, body, exit };
        Ok(())
    }

    fn call(&mut self, element: &Element) -> Result<()> {
        let name = required(element, "procedure")?;
        let procedure = self.procedures.get(name).cloned().ok_or_else(|| {
            let known = self.procedures.keys().map(String::as_str);
            Cause::unknown("earlier procedure", name, known).at_element(element)
        })?;
        let names = procedure.arguments.iter().map(|(name, _)| name.as_str());
        check_leaf(element, &names.chain(["procedure"]).collect::<Vec<_>>())?;
        for (name, slot) in &procedure.arguments {
            let value = self.scope.expression(element, name)?;
            self.emit(element, Operation::Assign(*slot, value));
        }
        self.assignments += usize::from(procedure.assigns);
        self.emit(element, Operation::Call(procedure.entry));
        Ok(())
    }
}
