//! The stretch of a document's text that a sweep replaces.

use std::ops::Range;

use topcluster_xml::Element;

use super::select::Index;
use super::xpath::{self, Substring};
use crate::element::Jsdl;
use crate::error::{Cause, ReadError, Result, excerpt, quote};
use crate::limits::MAX_MATCH_VISITS;
use crate::notes::Notes;

#[derive(Clone, Debug)]
pub(super) struct Target {
    /// Which child to take at each level of the template.
    route: Vec<usize>,
    attribute: Option<usize>,
    pub(super) bytes: Range<usize>,
    /// Whether only the scheduler acts on the value, so that members cannot share an allocation.
    pub(super) is_for_scheduler: bool,
    pub(super) is_application: bool,
    /// The line of the `Match`.
    pub(super) line: u32,
}

impl Target {
    /// Returns `None`, and notes why, if the match names text that is not there.
    pub(super) fn read(
        path: &Element,
        index: &mut Index,
        notes: &mut Notes,
    ) -> Result<Option<Self>> {
        let source = path.exact_text()?.trim();
        let expression = xpath::parse(source).map_err(|cause| cause.at(path))?;
        let selected = index.select(&expression.steps).ok_or_else(|| {
            let what = "the number of elements that the matches visit";
            ReadError::over_limit(path, what, MAX_MATCH_VISITS as u64)
        })?;
        let mut found = selected.into_iter().filter_map(|id| {
            let Some(name) = expression.attribute else { return Some((id, None)) };
            let attribute = index.element(id).attributes.iter().position(|a| a.name == name)?;
            Some((id, Some(attribute)))
        });
        let (id, attribute) =
            found.next().ok_or_else(|| Cause::MatchesNothing(quote(source)).at(path))?;
        let element = index.element(id);
        let (name, line) = (excerpt(&element.name), element.position.line);
        if found.next().is_some() {
            let sentence = format!("<Match> selects several nodes; only line {line}'s is swept");
            notes.warn(path, sentence);
        }
        if name == "GroupName" {
            notes.cannot_honour(path, "<GroupName> cannot be swept".into());
        }
        let text = match attribute {
            Some(attribute) => &element.attributes[attribute].value,
            None if element.children.is_empty() => &element.text,
            None => return Err(Cause::MatchesStructure(name).at(path)),
        };
        let bytes = expression.substring.map_or(Some(0..text.len()), |part| byte_range(text, part));
        if bytes.is_none() {
            let length = text.chars().count();
            let sentence = format!(
                "the substring starts past the {length} characters of <{name}> on line {line}"
            );
            notes.cannot_honour(path, sentence);
        }
        let line = path.position.line;
        let is_for_scheduler = ["JobProject", "GPUsPerNode"].contains(&&*name);
        let is_application = ["ApplicationName", "ApplicationVersion"].contains(&&*name);
        let route = index.route(id);
        Ok(bytes.map(|bytes| Self {
            route,
            attribute,
            bytes,
            is_for_scheduler,
            is_application,
            line,
        }))
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (&self.bytes, &other.bytes);
        (&self.route, self.attribute) == (&other.route, other.attribute)
            && (a == b || (a.start < b.end && b.start < a.end))
    }

    /// `root` is a copy of the template in which nothing has changed up to this target's end.
    pub(super) fn replace(&self, root: &mut Element, value: &str) {
        let element = self.route.iter().fold(root, |parent, child| &mut parent.children[*child]);
        let text = match self.attribute {
            Some(attribute) => &mut element.attributes[attribute].value,
            None => &mut element.text,
        };
        text.replace_range(self.bytes.clone(), value);
    }
}

fn byte_range(text: &str, Substring { start, length }: Substring) -> Option<Range<usize>> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset);
    let first = offsets.nth(start - 1)?;
    let end = length.and_then(|length| offsets.nth(length - 1));
    Some(first..end.unwrap_or(text.len()))
}
