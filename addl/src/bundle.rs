//! A template with every document that it needs, so that it can be sent and stored.

use std::borrow::Cow;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::document::{Link, MAX_BYTES, Relation};
use crate::error::{At, Cause, Error};
use crate::expand::Scope;
use crate::local::{LocalFiles, LocalPackage};
use crate::merge::{Definitions, merge};
use crate::mirrors::local_paths;
use crate::source::Source;
use crate::tree::{Disk, SentFiles, Tree};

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

/// Built-in libraries are included, so upgrading TopCluster changes no stored template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    format: u32,
    /// The root comes first.
    pub(crate) documents: Vec<Source>,
    pub(crate) local: LocalFiles,
    pub(crate) model: Option<Source>,
}

impl Bundle {
    /// Reads the document at `path` and those that it links to, and hashes its local packages.
    /// A package that is missing or has the wrong checksum is an error of the step that names it.
    pub fn gather(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(&Disk, &path.as_ref().display().to_string(), path.as_ref())
    }

    /// As [`Self::gather`], for the one of these files that has this name.
    pub fn gather_among(files: &SentFiles, name: &str) -> Result<Self, Error> {
        Self::read(files, name, &SentFiles::path_of(name))
    }

    fn read(tree: &dyn Tree, name: &str, path: &Path) -> Result<Self, Error> {
        let root = Source::read(tree, name, path);
        Self::from_root(tree, root.map_err(|cause| At::file(name).error(cause))?)
    }

    /// Bundles a document that a program wrote. Messages call it `name`.
    pub fn of_text(name: &str, text: &str) -> Result<Self, Error> {
        Self::from_root(&Disk, Source::of_text(name.into(), text))
    }

    fn from_root(tree: &dyn Tree, root: Source) -> Result<Self, Error> {
        let mut documents = vec![root];
        let definitions =
            merge(&mut documents, &|all, from, link| add_linked(tree, all, from, link))?;
        let model = model(tree, &documents, &definitions)?;
        let mut bundle = Self { format: FORMAT, documents, local: LocalFiles::default(), model };
        for (document, written) in local_paths(&definitions) {
            if let Some(path) = bundle.documents[document].beside(&written) {
                bundle.local.add(document, written, || tree.scan(&path));
            }
        }
        Ok(bundle)
    }

    /// The files that must travel with the bundle. Plans name them by `sha256`.
    pub fn local_packages(&self) -> &[LocalPackage] {
        &self.local.packages
    }

    /// Each document's name and text, with the root first.
    pub(crate) fn texts(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        let text = |bytes| topcluster_xml::decode(bytes).unwrap_or_default();
        self.documents.iter().map(move |source| (source.name.as_str(), text(&source.bytes)))
    }

    /// The SHA-256 digests of the local packages, and whatever looks like one in the documents. So
    /// it has those of all platforms and properties, without a plan for any.
    pub fn checksums(&self) -> Vec<String> {
        let mut found = Vec::from_iter(self.local.packages.iter().map(|it| it.sha256.clone()));
        for document in &self.documents {
            // In UTF-16, a zero stands beside each digit.
            let bytes = document.bytes.iter().filter(|byte| **byte != 0);
            let text = String::from_iter(bytes.map(|byte| char::from(*byte)));
            let words = text.split(|c: char| !c.is_ascii_hexdigit());
            found.extend(words.filter(|word| word.len() == 64).map(str::to_lowercase));
        }
        found
    }

    pub(crate) fn definitions(&self) -> Result<Definitions, Error> {
        if self.format != FORMAT {
            let message = format!("the format is {}, and this release reads {FORMAT}", self.format);
            return Err(At::file("bundle").invalid(message));
        }
        merge(&mut self.documents.clone(), &|_, _, link| {
            Err(link.at.invalid(format!("the bundle lacks {}", link.target)))
        })
    }
}

fn read_linked(tree: &dyn Tree, parent: &Source, link: &Link) -> Result<Source, Cause> {
    let target = link.target.strip_prefix("file://").unwrap_or(&link.target);
    if let Some((name, text)) = LIBRARY.iter().find(|(name, _)| *name == target) {
        return Ok(Source::of_text(format!("(built-in {name})"), text));
    }
    let path = parent.beside(target).unwrap_or_default();
    if link.relation == Relation::Import
        && !target.contains(['/', '.'])
        && tree.open(&path).is_err()
    {
        return Err(Cause::unknown("library", target, LIBRARY.map(|(name, _)| name)));
    }
    parent.read_beside(tree, target)
}

fn model(
    tree: &dyn Tree,
    documents: &[Source],
    definitions: &Definitions,
) -> Result<Option<Source>, Error> {
    let Some(entry) = definitions.properties.get("software.model") else { return Ok(None) };
    let at = &entry.item.at;
    let written = Scope::new(&definitions.properties).text(&entry.item.value, at)?;
    if written.trim().is_empty() {
        return Ok(None);
    }
    let model = documents[at.origin.index].read_beside(tree, written.trim());
    match model.map_err(|cause| at.error(cause))? {
        model if model.bytes.len() <= MAX_BYTES => Ok(Some(model)),
        _ => Err(at.too_many("bytes in a model", MAX_BYTES)),
    }
}

fn add_linked(
    tree: &dyn Tree,
    documents: &mut Vec<Source>,
    from: usize,
    link: &Link,
) -> Result<usize, Error> {
    let source = read_linked(tree, &documents[from], link).map_err(|cause| link.at.error(cause))?;
    let same = |known: &Source| known.path == source.path && known.bytes == source.bytes;
    let index = documents.iter().position(same).unwrap_or(documents.len());
    if index == MAX_DOCUMENTS {
        return Err(link.at.too_many("documents", MAX_DOCUMENTS));
    }
    if index == documents.len() {
        documents.push(source);
    }
    documents[from].links.insert(link.target.clone(), index);
    Ok(index)
}
