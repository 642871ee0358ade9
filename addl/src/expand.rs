//! Fills in `${property}`, remembering which text the template's author did not write.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::document::{Property, is_name_character, is_property_name};
use crate::error::{At, Cause, Error};
use crate::merge::Table;

const MAX_DEPTH: usize = 32;
/// This bounds all the text of one scope, which stops properties that double each other.
const MAX_BYTES: usize = 8 << 20;
const COST_OF_A_REFERENCE: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    /// Text that the author wrote in the document with this index.
    Written {
        text: String,
        document: usize,
    },
    /// A value from the site or the node, such as the prefix. It may name a command.
    Builtin {
        property: String,
        text: String,
    },
    /// A value from a job or from `--set`, which must never become code.
    Foreign {
        property: String,
        text: String,
    },
    Cores,
}

impl Piece {
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Written { text, .. }
            | Self::Builtin { text, .. }
            | Self::Foreign { text, .. } => Some(text),
            Self::Cores => None,
        }
    }
}

/// Everything that `${...}` can name. Earlier fields override later ones.
pub(crate) struct Scope<'a> {
    /// The values from the site or the node, each a list of words.
    builtin: BTreeMap<String, Vec<String>>,
    foreign: BTreeMap<String, String>,
    properties: &'a Table<Property>,
    /// Whether any `job.*` counts as known, as it must when a template is checked.
    pub any_job: bool,
    spent: Cell<usize>,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(properties: &'a Table<Property>) -> Self {
        let (builtin, foreign) = Default::default();
        Self { builtin, foreign, properties, any_job: false, spent: Cell::new(0) }
    }

    pub(crate) fn define(&mut self, name: &str, words: impl IntoIterator<Item = impl ToString>) {
        self.builtin.insert(name.to_owned(), words.into_iter().map(|w| w.to_string()).collect());
    }

    pub(crate) fn admit(&mut self, values: &BTreeMap<String, String>) {
        self.foreign.extend(values.clone());
    }

    pub(crate) fn pieces(&self, text: &str, at: &At) -> Result<Vec<Piece>, Error> {
        let mut pieces = Vec::new();
        self.expand(text, at, &mut Vec::new(), &mut pieces)?;
        Ok(pieces)
    }

    pub(crate) fn text(&self, text: &str, at: &At) -> Result<String, Error> {
        join(&self.pieces(text, at)?, at)
    }

    fn expand(
        &self,
        mut rest: &str,
        at: &At,
        open: &mut Vec<&'a str>,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), Error> {
        self.spend(rest.len(), at)?;
        let mut written = String::new();
        let flush = |written: &mut String, pieces: &mut Vec<Piece>| {
            if !written.is_empty() {
                let text = std::mem::take(written);
                pieces.push(Piece::Written { text, document: at.origin.index });
            }
        };
        while let Some((before, after)) = rest.split_once("${") {
            let end = after.find(|c| !is_name_character(c)).unwrap_or(after.len());
            let (name, tail) = after.split_at(end);
            let escaped = before.strip_suffix('$');
            written += escaped.unwrap_or(before);
            if escaped.is_none() && is_property_name(name) && tail.starts_with('}') {
                flush(&mut written, pieces);
                self.reference(name, at, open, pieces)?;
                rest = &tail[1..];
            } else if escaped.is_none() && name.contains('.') && !tail.contains('}') {
                return Err(at.invalid(format!("`${{{name}` lacks its closing brace")));
            } else {
                // This expansion is the shell's own, such as ${HOME:-/tmp} or ${#}.
                written += "${";
                rest = after;
            }
        }
        written += rest;
        flush(&mut written, pieces);
        Ok(())
    }

    fn reference(
        &self,
        name: &str,
        at: &At,
        open: &mut Vec<&'a str>,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), Error> {
        let property = name.to_owned();
        if let Some(words) = self.builtin.get(name) {
            for (index, word) in words.iter().enumerate() {
                self.spend(word.len(), at)?;
                if index > 0 {
                    pieces.push(Piece::Written { text: " ".into(), document: at.origin.index });
                }
                pieces.push(Piece::Builtin { property: property.clone(), text: word.clone() });
            }
        } else if let Some(text) = self.foreign.get(name) {
            self.spend(text.len(), at)?;
            if text.contains('\0') {
                return Err(at.invalid(format!("the value of `{name}` has a NUL character")));
            }
            pieces.push(Piece::Foreign { property, text: text.clone() });
        } else if name == "cores" {
            pieces.push(Piece::Cores);
        } else if self.any_job && name.starts_with("job.") {
            pieces.push(Piece::Foreign { property, text: "1".into() });
        } else if let Some((name, entry)) = self.properties.get_key_value(name) {
            if open.contains(&name.as_str()) {
                return Err(at.error(Cause::cycle("properties", open.iter().copied(), name)));
            }
            if open.len() == MAX_DEPTH {
                return Err(at.too_many("levels of properties", MAX_DEPTH));
            }
            open.push(name);
            self.expand(&entry.item.value, &entry.item.at, open, pieces)?;
            open.pop();
        } else {
            return Err(at.error(self.unknown(name)));
        }
        Ok(())
    }

    fn unknown(&self, name: &str) -> Cause {
        let is_per_job = ["job.", "node.", "nodes."].iter().any(|group| name.starts_with(group));
        let hint = if (is_per_job || name == "nodes") && !self.builtin.contains_key("nodes") {
            "; it is known only in steps that run for each job".to_owned()
        } else if name.starts_with("prefix.") {
            format!("; name the application in software.require, and for a trial --set {name}=DIR")
        } else if !name.contains(|c: char| c.is_lowercase() || c == '.') {
            format!("; for the shell's variable write ${name} or $${{{name}}}")
        } else {
            let known =
                self.properties.keys().chain(self.builtin.keys()).chain(self.foreign.keys());
            return Cause::unknown("property", name, known.map(String::as_str).chain(["cores"]));
        };
        Cause::Unknown { what: "property".into(), name: name.to_owned(), hint }
    }

    fn spend(&self, bytes: usize, at: &At) -> Result<(), Error> {
        self.spent.set(self.spent.get() + bytes + COST_OF_A_REFERENCE);
        if self.spent.get() > MAX_BYTES {
            return Err(at.too_many("bytes of expanded text", MAX_BYTES));
        }
        Ok(())
    }
}

pub(crate) fn join(pieces: &[Piece], at: &At) -> Result<String, Error> {
    let text: Option<String> = pieces.iter().map(Piece::text).collect();
    text.ok_or_else(|| at.invalid("${cores} is known only in the text of a <run> step"))
}
