//! Reads a whole model.

use std::sync::Arc;

use topcluster_xml::{Element, Limits};

use super::checks::{check_container, misplaced};
use super::compiler::Compiler;
use crate::error::{Cause, Result};
use crate::input::MAX_FILE_BYTES;
use crate::model::Model;

const LIMITS: Limits = Limits { bytes: MAX_FILE_BYTES, depth: 64, elements: 5000 };

impl Model {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        Self::from_element(&topcluster_xml::parse(bytes, &LIMITS)?)
    }

    /// Reads a model that stands inside another document. Errors name that document's lines.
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
            let cause = Cause::limit("the number of elements in the model", LIMITS.elements);
            return Err(cause.at(line));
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

/// Appends the element's outline to `text`, and returns the number of elements.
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
