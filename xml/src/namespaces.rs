//! The prefixes in scope.
//!
//! quick-xml's resolver scans every declaration for every name, which a document with many of
//! both makes quadratic.

use std::collections::HashMap;

use crate::XmlErrorKind;

/// Every element holds a copy of its URI, so a long one would multiply the document's size.
const MAX_URI_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Namespaces {
    /// By prefix, the innermost last. The default namespace has the empty prefix.
    uris: HashMap<String, Vec<String>>,
}

impl Namespaces {
    pub(crate) fn declare(&mut self, prefix: &str, uri: String) -> Result<(), XmlErrorKind> {
        if uri.len() > MAX_URI_BYTES {
            return Err(XmlErrorKind::LongNamespace(MAX_URI_BYTES));
        }
        self.uris.entry(prefix.to_owned()).or_default().push(uri);
        Ok(())
    }

    pub(crate) fn withdraw(&mut self, prefix: &str) {
        if let Some(uris) = self.uris.get_mut(prefix) {
            uris.pop();
        }
    }

    pub(crate) fn resolve(&self, prefix: &str) -> Result<&str, XmlErrorKind> {
        match self.uris.get(prefix).and_then(|uris| uris.last()) {
            Some(uri) => Ok(uri),
            None if prefix.is_empty() => Ok(""),
            None => Err(XmlErrorKind::UndeclaredPrefix(prefix.to_owned())),
        }
    }
}
