//! Typed access to a normalised tree.

use topcluster_xml::Element;

use crate::description::Located;
use crate::error::{ReadError, Result};
use crate::limits::MAX_VALUE_BYTES;

/// The elements of one job that its readers start from.
#[derive(Clone, Copy)]
pub(crate) struct Sections<'a> {
    pub(crate) job: &'a Element,
    pub(crate) program: Option<&'a Element>,
    pub(crate) resources: Option<&'a Element>,
}

pub(crate) trait Jsdl {
    fn is_vendors(&self) -> bool;
    /// The children with one of these names, in document order.
    fn all<'a>(&'a self, names: &[&str]) -> impl Iterator<Item = &'a Element>;
    /// The child with one of these names, of which there may be one at most.
    fn one_of(&self, names: &[&str]) -> Result<Option<&Element>>;
    /// The element at the end of a path of single children.
    fn find(&self, path: &[&str]) -> Result<Option<&Element>>;
    /// The trimmed text at a path, unless it is absent or blank.
    fn word(&self, path: &[&str]) -> Result<Option<Located<String>>>;
    /// The text as it stands, if a program could be given it.
    fn exact_text(&self) -> Result<&str>;
    /// An attribute, trimmed. Documents and schemas disagree on the case of some names.
    fn setting(&self, name: &str) -> Option<&str>;
    fn boolean(&self, text: &str) -> Result<bool>;
    /// An `xsd:double` that is neither negative nor NaN.
    fn number(&self, text: &str, expected: &'static str) -> Result<f64>;
    fn locate<T>(&self, value: T) -> Located<T>;
}

impl Jsdl for Element {
    fn is_vendors(&self) -> bool {
        !self.namespace.is_empty()
    }

    fn all<'a>(&'a self, names: &[&str]) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(|child| !child.is_vendors() && names.contains(&&*child.name))
    }

    fn one_of(&self, names: &[&str]) -> Result<Option<&Element>> {
        let mut found = self.all(names);
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                Err(ReadError::repeated(format!("<{}>", names.join("> or <")), first, second))
            }
            (first, _) => Ok(first),
        }
    }

    fn find(&self, path: &[&str]) -> Result<Option<&Element>> {
        let Some((name, rest)) = path.split_first() else { return Ok(Some(self)) };
        self.one_of(&[name])?.map_or(Ok(None), |child| child.find(rest))
    }

    fn word(&self, path: &[&str]) -> Result<Option<Located<String>>> {
        let Some(element) = self.find(path)? else { return Ok(None) };
        let text = element.exact_text()?.trim();
        Ok((!text.is_empty()).then(|| element.locate(text.to_owned())))
    }

    fn exact_text(&self) -> Result<&str> {
        if self.text.len() > MAX_VALUE_BYTES {
            let what = format!("the number of bytes in <{}>", self.name);
            return Err(ReadError::over_limit(self, &what, MAX_VALUE_BYTES as u64));
        }
        Ok(&self.text)
    }

    fn setting(&self, name: &str) -> Option<&str> {
        let found = self.attributes.iter().find(|found| found.name.eq_ignore_ascii_case(name))?;
        Some(found.value.trim())
    }

    fn boolean(&self, text: &str) -> Result<bool> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(ReadError::invalid(self, text.trim(), "true or false")),
        }
    }

    fn number(&self, text: &str, expected: &'static str) -> Result<f64> {
        let number = text.trim().parse().ok().filter(|number| *number >= 0.0);
        number.ok_or_else(|| ReadError::invalid(self, text.trim(), expected))
    }

    fn locate<T>(&self, value: T) -> Located<T> {
        Located { value, line: self.position.line }
    }
}
