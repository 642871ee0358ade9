//! The bytes of one document, and where they came from.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::document::MAX_BYTES;
use crate::error::Cause;
use crate::tree::Tree;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Source {
    /// The name that messages show.
    pub name: String,
    /// The absolute path. A built-in library has none.
    pub path: Option<PathBuf>,
    pub bytes: Vec<u8>,
    /// The document that each link leads to, by the link's text.
    pub links: BTreeMap<String, usize>,
}

impl Source {
    pub(crate) fn of_text(name: String, text: &str) -> Self {
        Self { name, path: None, bytes: text.into(), links: BTreeMap::new() }
    }

    pub(crate) fn read(tree: &dyn Tree, name: &str, path: &Path) -> Result<Self, Cause> {
        let attempt = || -> io::Result<Self> {
            let ((file, path), mut bytes) = (tree.open(path)?, Vec::new());
            // One byte past the limit is enough for the parser to refuse the file.
            file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            Ok(Self { name: name.to_owned(), path: Some(path), bytes, links: BTreeMap::new() })
        };
        attempt()
            .map_err(|error| Cause::Unreadable { path: name.into(), reason: error.to_string() })
    }

    /// The file that `written` names in this document.
    pub(crate) fn beside(&self, written: &str) -> Option<PathBuf> {
        match self.path.as_deref().and_then(Path::parent) {
            Some(directory) => Some(directory.join(written).components().collect()),
            None => written.starts_with('/').then(|| written.into()),
        }
    }

    pub(crate) fn read_beside(&self, tree: &dyn Tree, written: &str) -> Result<Self, Cause> {
        let shown = Path::new(&self.name).parent().unwrap_or(Path::new("")).join(written);
        Self::read(tree, &shown.display().to_string(), &self.beside(written).unwrap_or_default())
    }
}
