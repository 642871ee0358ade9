//! One ADDL file, checked against the grammar but with nothing filled in.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use topcluster_xml::{Element, Limits};

use crate::error::{At, Cause, Error, Origin};

pub(crate) const MAX_BYTES: usize = 1 << 20;
const LIMITS: Limits = Limits { bytes: MAX_BYTES, depth: 32, elements: 20_000 };

/// Attributes of `<top>`; each is short for the property `software.NAME`.
pub(crate) const SOFTWARE: &[&str] = &[
    "name",
    "version",
    "description",
    "require",
    "command",
    "model",
    "size",
    "os",
    "architecture",
];
const EDITOR_HINTS: &[&str] = &["schemaLocation", "noNamespaceSchemaLocation"];
/// The attributes that any step may have.
const COMMON: &[&str] = &["os", "architecture", "location", "root", "outside"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Run,
    Fetch,
    Unpack,
    Copy,
    Write,
    Env,
    Actionref,
    Barrier,
    If,
    Unsupported,
}

/// Each step's element, its required attributes and its optional ones.
const STEPS: &[(&str, Kind, &[&str], &[&str])] = &[
    ("run", Kind::Run, &[], &["dir"]),
    ("fetch", Kind::Fetch, &[], &["url", "sha256", "to", "list", "optional"]),
    ("unpack", Kind::Unpack, &["from"], &["to", "strip"]),
    ("copy", Kind::Copy, &["from", "to"], &[]),
    ("write", Kind::Write, &["to"], &["mode"]),
    ("env", Kind::Env, &[], &["name", "value", "prepend", "file", "export"]),
    ("actionref", Kind::Actionref, &[], &[]),
    ("barrier", Kind::Barrier, &[], &[]),
    ("if", Kind::If, &[], &[]),
    ("unsupported", Kind::Unsupported, &[], &[]),
];

#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub element: &'static str,
    pub kind: Kind,
    pub attributes: BTreeMap<String, String>,
    pub text: String,
    pub then: Vec<Statement>,
    pub otherwise: Vec<Statement>,
    pub at: At,
}

impl Statement {
    pub(crate) fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes.get(attribute).map(String::as_str)
    }

    pub(crate) fn flag(&self, attribute: &str) -> Option<bool> {
        self.get(attribute).map(|value| value == "true")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Property {
    pub value: String,
    pub at: At,
}

#[derive(Clone, Debug)]
pub(crate) struct Action {
    pub body: Vec<Statement>,
    pub at: At,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    Extend,
    Import,
    Include,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub relation: Relation,
    pub target: String,
    /// The actions that an import names. An empty list imports all of them.
    pub actions: Vec<(String, At)>,
    pub at: At,
}

#[derive(Debug)]
pub(crate) struct Document {
    pub properties: BTreeMap<String, Property>,
    pub actions: BTreeMap<String, Action>,
    pub links: Vec<Link>,
    pub at: At,
}

impl Document {
    pub(crate) fn parse(bytes: &[u8], origin: Origin) -> Result<Self, Error> {
        let origin = Arc::new(origin);
        let top = topcluster_xml::parse(bytes, &LIMITS).map_err(|error| {
            let (line, column) = (error.position.line, error.position.column);
            At { origin: origin.clone(), line, column }.invalid(error.kind.to_string())
        })?;
        let at = At { origin, line: top.position.line, column: top.position.column };
        if top.name != "top" {
            return Err(at.invalid(format!("an ADDL document's root is <top>, not <{}>", top.name)));
        }
        let mut document =
            Self { properties: BTreeMap::new(), actions: BTreeMap::new(), links: Vec::new(), at };
        document.read_top(&top)?;
        Ok(document)
    }

    fn read_top(&mut self, top: &Element) -> Result<(), Error> {
        for (name, value) in self.attributes(top, &[], SOFTWARE)? {
            self.define(format!("software.{name}"), value, self.at.clone())?;
        }
        for child in self.children(top, &["properties", "action", "import", "extend", "include"])? {
            match child.name.as_str() {
                "properties" => {
                    self.attributes(child, &[], &[])?;
                    self.read_properties(child, "")?;
                }
                "action" => self.read_action(child)?,
                "import" => self.read_import(child)?,
                name => {
                    let relation =
                        if name == "extend" { Relation::Extend } else { Relation::Include };
                    let (target, at) = (self.reference(child)?, self.place(child));
                    self.links.push(Link { relation, target, actions: Vec::new(), at });
                }
            }
        }
        Ok(())
    }

    fn read_properties(&mut self, parent: &Element, group: &str) -> Result<(), Error> {
        for child in self.children(parent, &["property", "group"])? {
            let is_group = child.name == "group";
            let optional: &[&str] = if is_group { &[] } else { &["value"] };
            let mut attributes = self.attributes(child, &["name"], optional)?;
            let name = format!("{group}{}", attributes.remove("name").unwrap_or_default().trim());
            if is_group {
                self.read_properties(child, &format!("{name}."))?;
                continue;
            }
            let (at, text) = (self.place(child), self.text(child)?);
            let value = attributes.remove("value");
            if value.is_some() && !text.is_empty() {
                return Err(at.invalid("a property has a value attribute or text, not both"));
            }
            self.define(name, value.unwrap_or(text), at)?;
        }
        Ok(())
    }

    fn define(&mut self, name: String, value: String, at: At) -> Result<(), Error> {
        if !is_property_name(&name) {
            return Err(at.invalid(format!(
                "`{name}` cannot name a property: use a letter, then letters, digits and . _ - +"
            )));
        }
        if ["prefix", "cores"].contains(&name.as_str()) {
            return Err(at.invalid(format!("`{name}` is built in and cannot be defined")));
        }
        match self.properties.get_mut(&name) {
            Some(first) if name == "software.require" => first.value += &format!(", {value}"),
            Some(first) => return Err(already_defined("property", &name, &first.at, &at)),
            None => drop(self.properties.insert(name, Property { value, at })),
        }
        Ok(())
    }

    fn read_import(&mut self, import: &Element) -> Result<(), Error> {
        let at = self.place(import);
        let (mut libraries, mut actions) = (Vec::new(), Vec::new());
        if import.children.is_empty() {
            libraries.push(self.reference(import)?);
        } else {
            self.attributes(import, &[], &[])?;
            for child in self.children(import, &["library", "actionpath"])? {
                let text = self.reference(child)?;
                if child.name == "library" {
                    libraries.push(text);
                } else {
                    actions.push((action_name(&text), self.place(child)));
                }
            }
        }
        let Ok([target]) = <[String; 1]>::try_from(libraries) else {
            return Err(at.invalid("an <import> has exactly one <library>"));
        };
        self.links.push(Link { relation: Relation::Import, target, actions, at });
        Ok(())
    }

    fn read_action(&mut self, element: &Element) -> Result<(), Error> {
        let at = self.place(element);
        let name = self.attributes(element, &["name"], &[])?.remove("name").unwrap_or_default();
        let name = name.trim();
        if let Some(first) = self.actions.get(name) {
            return Err(already_defined("action", name, &first.at, &at));
        }
        let body = self.body(element)?;
        self.actions.insert(name.to_owned(), Action { body, at });
        Ok(())
    }

    fn body(&self, parent: &Element) -> Result<Vec<Statement>, Error> {
        self.refuse_text(parent)?;
        let steps =
            parent.children.iter().filter(|child| parent.name != "if" || child.name != "else");
        steps.map(|child| self.statement(child)).collect()
    }

    fn statement(&self, source: &Element) -> Result<Statement, Error> {
        let at = self.place(source);
        let Some(&(element, kind, required, optional)) = STEPS.iter().find(|s| s.0 == source.name)
        else {
            return Err(at.error(Cause::unknown("step", &source.name, STEPS.iter().map(|s| s.0))));
        };
        let common = if kind == Kind::Barrier { &[] } else { COMMON };
        let attributes = self.attributes(source, required, &[optional, common].concat())?;
        let (mut text, mut then, mut otherwise) = (String::new(), Vec::new(), Vec::new());
        match kind {
            Kind::Run | Kind::Write | Kind::Unsupported => text = self.text(source)?,
            Kind::Actionref => text = action_name(&self.text(source)?),
            Kind::If => {
                then = self.body(source)?;
                for branch in source.children.iter().filter(|child| child.name == "else") {
                    self.attributes(branch, &[], &[])?;
                    otherwise.extend(self.body(branch)?);
                }
            }
            _ => drop(self.children(source, &[])?),
        }
        let statement = Statement { element, kind, attributes, text, then, otherwise, at };
        for flag in ["root", "outside", "optional", "export"] {
            if statement.get(flag).is_some_and(|value| value != "true" && value != "false") {
                return Err(statement.at.invalid(format!("`{flag}` is either true or false")));
            }
        }
        Ok(statement)
    }

    fn attributes(
        &self,
        element: &Element,
        required: &[&str],
        optional: &[&str],
    ) -> Result<BTreeMap<String, String>, Error> {
        let (at, tag) = (self.place(element), &element.name);
        let known = [required, optional].concat();
        let mut found = BTreeMap::new();
        for attribute in element.attributes.iter().filter(|a| !EDITOR_HINTS.contains(&&*a.name)) {
            if !known.contains(&attribute.name.as_str()) {
                let what = format!("<{tag}> attribute");
                return Err(at.error(Cause::unknown(what, &attribute.name, known)));
            }
            found.insert(attribute.name.clone(), attribute.value.clone());
        }
        match required.iter().find(|name| !found.contains_key(**name)) {
            Some(name) => Err(at.invalid(format!("<{tag}> needs the attribute `{name}`"))),
            None => Ok(found),
        }
    }

    fn children<'e>(&self, parent: &'e Element, known: &[&str]) -> Result<&'e [Element], Error> {
        self.refuse_text(parent)?;
        let Some(child) = parent.children.iter().find(|c| !known.contains(&c.name.as_str())) else {
            return Ok(&parent.children);
        };
        let what = format!("child of <{}>", parent.name);
        Err(self.place(child).error(Cause::unknown(what, &child.name, known.iter().copied())))
    }

    fn refuse_text(&self, element: &Element) -> Result<(), Error> {
        let Some(word) = element.text.split_whitespace().next() else { return Ok(()) };
        let hint = if element.name == "action" { "; shell text goes in <run>" } else { "" };
        Err(self.place(element).invalid(format!("stray text {word:?} in <{}>{hint}", element.name)))
    }

    fn text(&self, element: &Element) -> Result<String, Error> {
        match element.children.first() {
            Some(child) => Err(self.place(child).invalid(format!(
                "<{}> holds only text; write &lt; for <, or use <![CDATA[ ]]>",
                element.name
            ))),
            None => Ok(dedent(&element.text)),
        }
    }

    /// The path or name that is an element's whole content.
    fn reference(&self, element: &Element) -> Result<String, Error> {
        self.attributes(element, &[], &[])?;
        let text = self.text(element)?;
        if text.is_empty() {
            return Err(self.place(element).invalid(format!("<{}> is empty", element.name)));
        }
        Ok(text)
    }

    fn place(&self, element: &Element) -> At {
        At { line: element.position.line, column: element.position.column, ..self.at.clone() }
    }
}

fn already_defined(what: &str, name: &str, first: &At, again: &At) -> Error {
    again.invalid(format!("{what} `{name}` is already defined on line {}", first.line))
}

pub(crate) fn action_name(path: &str) -> String {
    path.strip_prefix("/top/").unwrap_or(path).to_owned()
}

/// Removes the indentation that belongs to the XML, so that it changes neither script nor digest.
fn dedent(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let mut lines = text.trim_end().split('\n');
    let first = lines.next().unwrap_or_default().trim_start();
    let margin = lines.clone().filter(|line| !line.trim().is_empty()).map(indent).min();
    let rest = lines.map(|line| &line[indent(line).min(margin.unwrap_or(0))..]);
    [first].into_iter().chain(rest).skip_while(|line| line.trim().is_empty()).join("\n")
}

pub(crate) fn is_property_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(is_name_character)
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-+".contains(c)
}
