//! Lays a document over what it extends and imports, and what it includes over the document.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use crate::document::{Action, Document, Kind, Link, Property, Relation, Statement};
use crate::error::{At, Cause, Error, Origin};
use crate::source::Source;

const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug)]
pub(crate) struct Entry<T> {
    pub item: Arc<T>,
    /// A library's definition is a default, which any template overrides, even an extended one.
    is_default: bool,
}

pub(crate) type Table<T> = BTreeMap<String, Entry<T>>;

fn lay<T>(table: &mut Table<T>, name: &str, item: &Arc<T>, is_default: bool) {
    if !is_default || table.get(name).is_none_or(|below| below.is_default) {
        table.insert(name.to_owned(), Entry { item: item.clone(), is_default });
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Definitions {
    pub properties: Table<Property>,
    pub actions: Table<Action>,
    /// The position of the `<top>` element.
    pub at: At,
}

impl Definitions {
    fn cover_with(&mut self, above: &Self) {
        for (name, entry) in &above.properties {
            lay(&mut self.properties, name, &entry.item, entry.is_default);
        }
        for (name, entry) in &above.actions {
            lay(&mut self.actions, name, &entry.item, entry.is_default);
        }
    }

    pub(crate) fn action(&self, name: &str, wanted_at: &At) -> Result<&Action, Error> {
        let known = self.actions.keys().map(String::as_str);
        let action = self.actions.get(name).map(|entry| &*entry.item);
        action.ok_or_else(|| wanted_at.error(Cause::unknown("action", name, known)))
    }

    /// The actions that `import` names and those that they refer to.
    fn imported_by<'a>(&'a self, import: &'a Link) -> Result<BTreeSet<&'a str>, Error> {
        if import.actions.is_empty() {
            return Ok(self.actions.keys().map(String::as_str).collect());
        }
        let mut names = BTreeSet::new();
        let mut pending: Vec<&Statement> = Vec::new();
        for (name, at) in &import.actions {
            pending.extend(&self.action(name, at)?.body);
            names.insert(name.as_str());
        }
        while let Some(step) = pending.pop() {
            pending.extend(step.then.iter().chain(&step.otherwise));
            if step.kind == Kind::Actionref
                && let Some(action) = self.actions.get(&step.text)
                && names.insert(&step.text)
            {
                pending.extend(&action.item.body);
            }
        }
        Ok(names)
    }
}

/// Follows a new link of the document with the given index, and returns the index that it leads to.
type Follow<'a> = &'a dyn Fn(&mut Vec<Source>, usize, &Link) -> Result<usize, Error>;

pub(crate) fn merge(documents: &mut Vec<Source>, follow: Follow<'_>) -> Result<Definitions, Error> {
    let mut merger = Merger { documents, follow, open: Vec::new(), done: HashMap::new() };
    merger.load(0, None).map(Rc::unwrap_or_clone)
}

struct Merger<'a> {
    documents: &'a mut Vec<Source>,
    follow: Follow<'a>,
    open: Vec<(usize, String)>,
    done: HashMap<usize, Rc<Definitions>>,
}

impl Merger<'_> {
    fn load(&mut self, index: usize, link: Option<&Link>) -> Result<Rc<Definitions>, Error> {
        if let Some(done) = self.done.get(&index) {
            return Ok(done.clone());
        }
        let at = link.map_or_else(|| At::file("bundle"), |link| link.at.clone());
        let source = self.documents.get(index);
        let source = source.ok_or_else(|| at.invalid("the bundle lacks a document"))?;
        if self.open.iter().any(|(open, _)| *open == index) {
            let files = self.open.iter().map(|(_, file)| file.as_str());
            return Err(at.error(Cause::cycle("documents", files, &source.name)));
        }
        if self.open.len() == MAX_DEPTH {
            return Err(at.too_many("levels of documents", MAX_DEPTH));
        }
        let via = link.map(|link| match link.relation {
            Relation::Extend => ("extended", at),
            Relation::Import => ("imported", at),
            Relation::Include => ("included", at),
        });
        let file = source.name.clone();
        let document = Document::parse(&source.bytes, Origin { index, file: file.clone(), via })?;
        self.open.push((index, file));
        let merged = Rc::new(self.combine(index, document)?);
        self.open.pop();
        self.done.insert(index, merged.clone());
        Ok(merged)
    }

    fn combine(&mut self, index: usize, document: Document) -> Result<Definitions, Error> {
        let mut linked = Vec::new();
        for link in &document.links {
            let known = self.documents[index].links.get(&link.target).copied();
            let target = known.map_or_else(|| (self.follow)(self.documents, index, link), Ok)?;
            linked.push((link, self.load(target, Some(link))?));
        }
        let by = |relation| linked.iter().filter(move |(link, _)| link.relation == relation);

        let mut merged =
            Definitions { properties: Table::new(), actions: Table::new(), at: document.at };
        by(Relation::Extend).for_each(|(_, base)| merged.cover_with(base));
        let mut imported: BTreeMap<&str, &At> = BTreeMap::new();
        for (link, library) in by(Relation::Import) {
            // A library's own name and version must not replace the template's.
            let is_identity = |name: &str| ["software.name", "software.version"].contains(&name);
            for (name, entry) in library.properties.iter().filter(|(name, _)| !is_identity(name)) {
                lay(&mut merged.properties, name, &entry.item, true);
            }
            for name in library.imported_by(link)? {
                let action = &library.actions[name].item;
                if let Some(other) = imported.insert(name, &action.at)
                    && !other.same_as(&action.at)
                    && !document.actions.contains_key(name)
                {
                    return Err(link.at.invalid(format!(
                        "action `{name}` comes from both {other} and {}; define it here, \
                         or choose actions with <actionpath>",
                        action.at
                    )));
                }
                let is_named = link.actions.iter().any(|(named, _)| named == name);
                lay(&mut merged.actions, name, action, !is_named);
            }
        }
        for (name, property) in document.properties {
            lay(&mut merged.properties, &name, &Arc::new(property), false);
        }
        for (name, action) in document.actions {
            lay(&mut merged.actions, &name, &Arc::new(action), false);
        }
        by(Relation::Include).for_each(|(_, profile)| merged.cover_with(profile));
        Ok(merged)
    }
}
