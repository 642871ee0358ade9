//! A template with every document that it needs, so that it can be sent and stored.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::document::{Link, MAX_BYTES, Relation};
use crate::error::{At, Cause, Error};
use crate::expand::Scope;
use crate::instantiate;
use crate::local::{LocalFiles, LocalPackage};
use crate::merge::{Definitions, Documents, merge};

const FORMAT: u32 = 1;
const MAX_DOCUMENTS: usize = 128;

const LIBRARY: [(&str, &str); 9] = [
    ("apt", include_str!("../library/apt.addl")),
    ("apt-download", include_str!("../library/apt-download.addl")),
    ("apt-prefix", include_str!("../library/apt-prefix.addl")),
    ("apt-tools", include_str!("../library/apt-tools.addl")),
    ("autotools", include_str!("../library/autotools.addl")),
    ("cmake", include_str!("../library/cmake.addl")),
    ("module", include_str!("../library/module.addl")),
    ("rpm", include_str!("../library/rpm.addl")),
    ("source", include_str!("../library/source.addl")),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Source {
    /// As messages show it.
    pub name: String,
    /// Absolute; none for a built-in library.
    path: Option<PathBuf>,
    pub bytes: Vec<u8>,
    /// The document that each link leads to, by the link's text.
    links: BTreeMap<String, usize>,
}

impl Source {
    /// The file that `written` names in this document.
    pub(crate) fn beside(&self, written: &str) -> Option<PathBuf> {
        match self.path.as_deref().and_then(Path::parent) {
            Some(directory) => Some(directory.join(written).components().collect()),
            None => written.starts_with('/').then(|| written.into()),
        }
    }

    fn read_beside(&self, written: &str) -> Result<Self, Cause> {
        let shown = Path::new(&self.name).parent().unwrap_or(Path::new("")).join(written);
        read(&shown.display().to_string(), &self.beside(written).unwrap_or_default())
    }
}

/// Built-in libraries are in it too: upgrading TopCluster changes no stored template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    format: u32,
    /// The root comes first.
    pub(crate) documents: Vec<Source>,
    pub(crate) local: LocalFiles,
    /// The file that `software.model` names.
    pub(crate) model: Option<Source>,
}

impl Bundle {
    /// Reads the document at `path` and those that it links to, and hashes its local packages.
    /// A package that is missing or has the wrong checksum is an error of the step that names it.
    pub fn gather(path: impl AsRef<Path>) -> Result<Self, Error> {
        let name = path.as_ref().display().to_string();
        let root = read(&name, path.as_ref()).map_err(|cause| At::file(&name).error(cause))?;
        Self::around(root)
    }

    /// A document that a program wrote, and that messages call `name`.
    pub fn of_text(name: &str, text: &str) -> Result<Self, Error> {
        let (name, bytes) = (name.to_owned(), text.into());
        Self::around(Source { name, path: None, bytes, links: BTreeMap::new() })
    }

    fn around(root: Source) -> Result<Self, Error> {
        let mut disk = Disk(vec![root]);
        let definitions = merge(&mut disk)?;
        let (model, local) = (disk.model(&definitions)?, LocalFiles::default());
        let mut bundle = Self { format: FORMAT, documents: disk.0, local, model };
        for (document, written) in instantiate::local_paths(&definitions) {
            if let Some(path) = bundle.documents[document].beside(&written) {
                bundle.local.add(document, written, &path);
            }
        }
        Ok(bundle)
    }

    /// The files that must travel with the bundle. Plans name them by `sha256`.
    pub fn local_packages(&self) -> &[LocalPackage] {
        self.local.packages()
    }

    pub(crate) fn definitions(&self) -> Result<Definitions, Error> {
        if self.format != FORMAT {
            let message = format!("the format is {}, and this release reads {FORMAT}", self.format);
            return Err(At::file("bundle").invalid(message));
        }
        merge(&mut Gathered(&self.documents))
    }
}

fn read(name: &str, path: &Path) -> Result<Source, Cause> {
    let attempt = || -> io::Result<Source> {
        let mut bytes = Vec::new();
        // One byte past the limit is enough for the parser to refuse it.
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let path = Some(path.canonicalize().or_else(|_| std::path::absolute(path))?);
        Ok(Source { name: name.to_owned(), path, bytes, links: BTreeMap::new() })
    };
    attempt().map_err(|error| Cause::Unreadable { path: name.into(), reason: error.to_string() })
}

struct Disk(Vec<Source>);

impl Disk {
    fn find(&self, from: usize, link: &Link) -> Result<Source, Cause> {
        let target = link.target.strip_prefix("file://").unwrap_or(&link.target);
        if let Some((name, text)) = LIBRARY.iter().find(|(name, _)| *name == target) {
            let name = format!("(built-in {name})");
            return Ok(Source { name, path: None, bytes: (*text).into(), links: BTreeMap::new() });
        }
        let parent = &self.0[from];
        let path = parent.beside(target).unwrap_or_default();
        if link.relation == Relation::Import && !target.contains(['/', '.']) && !path.exists() {
            return Err(Cause::unknown("library", target, LIBRARY.map(|(name, _)| name)));
        }
        parent.read_beside(target)
    }

    fn model(&self, definitions: &Definitions) -> Result<Option<Source>, Error> {
        let Some(entry) = definitions.properties.get("software.model") else { return Ok(None) };
        let at = &entry.item.at;
        let written = Scope::new(&definitions.properties).text(&entry.item.value, at)?;
        if written.trim().is_empty() {
            return Ok(None);
        }
        let model = self.0[at.origin.index].read_beside(written.trim());
        match model.map_err(|cause| at.error(cause))? {
            model if model.bytes.len() <= MAX_BYTES => Ok(Some(model)),
            _ => Err(at.error(Cause::TooMany { what: "bytes in a model", limit: MAX_BYTES })),
        }
    }
}

impl Documents for Disk {
    fn source(&self, index: usize) -> Option<&Source> {
        self.0.get(index)
    }

    fn follow(&mut self, from: usize, link: &Link) -> Result<usize, Error> {
        if let Some(index) = self.0[from].links.get(&link.target) {
            return Ok(*index);
        }
        let source = self.find(from, link).map_err(|cause| link.at.error(cause))?;
        let same = |known: &Source| known.path == source.path && known.bytes == source.bytes;
        let index = self.0.iter().position(same).unwrap_or(self.0.len());
        if index == MAX_DOCUMENTS {
            return Err(link.at.error(Cause::TooMany { what: "documents", limit: MAX_DOCUMENTS }));
        }
        if index == self.0.len() {
            self.0.push(source);
        }
        self.0[from].links.insert(link.target.clone(), index);
        Ok(index)
    }
}

struct Gathered<'a>(&'a [Source]);

impl Documents for Gathered<'_> {
    fn source(&self, index: usize) -> Option<&Source> {
        self.0.get(index)
    }

    fn follow(&mut self, from: usize, link: &Link) -> Result<usize, Error> {
        let index = self.0[from].links.get(&link.target).copied();
        index.ok_or_else(|| link.at.invalid(format!("the bundle lacks {}", link.target)))
    }
}
