//! A site's templates, and the choice of one version of each application that a job needs.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::error::{Cause, Error};
use crate::preferences::Preferences;
use crate::stack::Stack;
use crate::template::Template;
use crate::version::{Requirement, compare_versions, is_named_version, is_prerelease};

/// These limits bound the search for compatible versions.
const MAX_TRIES: usize = 10_000;
const MAX_MEMBERS: usize = 256;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CatalogError {
    #[error("there is no application `{name}`; the site offers {offered}")]
    UnknownApplication { name: String, offered: String },
    #[error("there is no version {version} of `{name}`; the site offers {offered}")]
    UnknownVersion { name: String, version: String, offered: String },
    #[error("a job gets one version of each application, and cannot have both {0} and {1}")]
    TwoVersions(String, String),
    /// A requirement that is missing, in conflict with another or part of a cycle.
    #[error(transparent)]
    Requirement(#[from] Error),
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// By lower-case name, newest first, and releases before all others.
    applications: BTreeMap<String, Vec<Template>>,
    /// These outrank that order.
    pub preferences: Preferences,
}

impl FromIterator<Template> for Catalog {
    fn from_iter<I: IntoIterator<Item = Template>>(templates: I) -> Self {
        let mut catalog = Self::default();
        templates.into_iter().for_each(|template| drop(catalog.insert(template)));
        catalog
    }
}

impl Catalog {
    /// Returns the template of the same name and version that this one replaces.
    pub fn insert(&mut self, template: Template) -> Option<Template> {
        let replaced = self.remove(template.name(), template.version());
        let versions = self.applications.entry(template.name().to_lowercase()).or_default();
        versions.push(template);
        versions.sort_by(|a, b| {
            let (a, b) = (a.version(), b.version());
            is_prerelease(a).cmp(&is_prerelease(b)).then(compare_versions(b, a)).then(b.cmp(a))
        });
        replaced
    }

    /// Removes the template with exactly this version.
    pub fn remove(&mut self, name: &str, version: &str) -> Option<Template> {
        let name = name.to_lowercase();
        let versions = self.applications.get_mut(&name)?;
        let index = versions.iter().position(|template| template.version() == version)?;
        let removed = versions.remove(index);
        if versions.is_empty() {
            self.applications.remove(&name);
        }
        Some(removed)
    }

    /// Lists the templates by name, and the newest release of each name first.
    pub fn iter(&self) -> impl Iterator<Item = &Template> {
        self.applications.values().flatten()
    }

    /// The application with all that it requires. `version` picks that very version if there is
    /// one, else the best that starts with it.
    pub fn stack(&self, name: &str, version: Option<&str>) -> Result<Stack, CatalogError> {
        let mut candidates = self.candidates(name, version)?;
        candidates.truncate(1);
        self.search(&[candidates])
    }

    /// Several applications in the order named, each after what it requires. Where the best of
    /// one does not go with the others, another version is taken if `version` allows it.
    pub fn stack_of(&self, wanted: &[(&str, Option<&str>)]) -> Result<Stack, CatalogError> {
        let mut named: Vec<Vec<&Template>> = Vec::new();
        for &(name, version) in wanted {
            // A template that is broken in itself must not silently give way to an older one.
            self.stack(name, version)?;
            let mut candidates = self.candidates(name, version)?;
            let preferred = candidates[0];
            let Some(earlier) = named.iter_mut().find(|it| is_same(it[0], preferred)) else {
                named.push(candidates);
                continue;
            };
            candidates.retain(|one| earlier.iter().any(|other| one.version() == other.version()));
            if candidates.is_empty() {
                return Err(CatalogError::TwoVersions(earlier[0].label(), preferred.label()));
            }
            *earlier = candidates;
        }
        self.search(&named)
    }

    /// The version that [`Self::stack`] would choose, whether or not its requirements can be met.
    pub fn best(&self, name: &str, version: Option<&str>) -> Option<&Template> {
        self.candidates(name, version).ok().map(|candidates| candidates[0])
    }

    /// The versions that a job may get, best first. There is at least one.
    fn candidates(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<Vec<&Template>, CatalogError> {
        let (name, version) = (name.trim(), version.map(str::trim).filter(|v| !v.is_empty()));
        let versions = self.versions(name);
        if versions.is_empty() {
            let offered = offer(self.iter());
            return Err(CatalogError::UnknownApplication { name: name.to_owned(), offered });
        }
        let Some(wanted) = version else { return Ok(self.ranked(name).collect()) };
        if let Some(exact) = versions.iter().find(|template| template.version() == wanted) {
            return Ok(vec![exact]);
        }
        let near = self.ranked(name).filter(|it| is_named_version(it.version(), wanted));
        Some(near.collect_vec()).filter(|near| !near.is_empty()).ok_or_else(|| {
            let (name, version) = (name.to_owned(), wanted.to_owned());
            CatalogError::UnknownVersion { name, version, offered: offer(versions) }
        })
    }

    fn search(&self, named: &[Vec<&Template>]) -> Result<Stack, CatalogError> {
        let mut search = Search { catalog: self, named, chosen: Vec::new(), tries: 0 };
        search.complete()?;
        let mut ordered = Vec::new();
        for top in &search.chosen[..named.len()] {
            search.order(top, &mut Vec::new(), &mut ordered)?;
        }
        Ok(Stack::new(ordered))
    }

    /// Newest first.
    pub fn versions(&self, name: &str) -> &[Template] {
        self.applications.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// The default first, the deprecated versions last, and else the newest first.
    fn ranked(&self, name: &str) -> impl Iterator<Item = &Template> + use<'_> {
        let versions = self.versions(name).iter();
        versions.sorted_by_cached_key(|it| self.preferences.standing(it.name(), it.version()))
    }
}

fn is_same(one: &Template, other: &Template) -> bool {
    one.name().eq_ignore_ascii_case(other.name())
}

fn offer<'a>(templates: impl IntoIterator<Item = &'a Template>) -> String {
    let labels: Vec<String> = templates.into_iter().map(Template::label).collect();
    if labels.is_empty() { "none".to_owned() } else { labels.join(", ") }
}

/// A backtracking search that tries the best versions first.
struct Search<'a> {
    catalog: &'a Catalog,
    /// The candidates for each application that the job names. They are chosen first.
    named: &'a [Vec<&'a Template>],
    chosen: Vec<&'a Template>,
    tries: usize,
}

impl<'a> Search<'a> {
    fn find(&self, name: &str) -> Option<&'a Template> {
        self.chosen.iter().copied().find(|template| template.name().eq_ignore_ascii_case(name))
    }

    fn demands(&self) -> impl Iterator<Item = (&'a Template, &'a Requirement)> {
        self.chosen.iter().flat_map(|&by| by.requires().iter().map(move |wanted| (by, wanted)))
    }

    fn complete(&mut self) -> Result<(), Error> {
        let violated = |wanted: &Requirement| {
            self.find(wanted.name()).is_some_and(|found| !wanted.accepts(found.version()))
        };
        if let Some((by, wanted)) = self.demands().find(|(_, wanted)| violated(wanted)) {
            return Err(self.conflict(by, wanted.name()));
        }
        if let Some(candidates) = self.named.get(self.chosen.len()) {
            return self.choose(candidates[0], candidates[0].name(), candidates);
        }
        let Some((by, wanted)) = self.demands().find(|(_, w)| self.find(w.name()).is_none()) else {
            return Ok(());
        };
        let versions = self.catalog.ranked(wanted.name());
        let accepted = versions.filter(|it| wanted.accepts(it.version())).collect_vec();
        self.choose(by, wanted.name(), &accepted)
    }

    /// Keeps the first candidate with which the search can be completed. Errors point at `by`.
    fn choose(
        &mut self,
        by: &Template,
        name: &str,
        candidates: &[&'a Template],
    ) -> Result<(), Error> {
        let mut failure = None;
        for candidate in candidates {
            self.tries += 1;
            if self.tries > MAX_TRIES || self.chosen.len() == MAX_MEMBERS {
                let message = "the requirements are too many to resolve; narrow their versions";
                return Err(by.requires_at().invalid(message));
            }
            self.chosen.push(candidate);
            let Err(error) = self.complete() else { return Ok(()) };
            failure.get_or_insert(error);
            self.chosen.pop();
        }
        Err(failure.unwrap_or_else(|| self.conflict(by, name)))
    }

    fn conflict(&self, by: &Template, name: &str) -> Error {
        let demands = self.demands().filter(|(_, wanted)| wanted.name().eq_ignore_ascii_case(name));
        let demands = demands.map(|(by, wanted)| format!("{} requires {wanted}", by.label()));
        let named = self.chosen.iter().take(self.named.len());
        let named = named.filter(|it| it.name().eq_ignore_ascii_case(name));
        let demands = named.map(|it| format!("the job names {}", it.label())).chain(demands);
        let demands = demands.collect_vec().join(" and ");
        let (problem, offered) = match self.catalog.versions(name) {
            [] => ("missing application", offer(self.catalog.iter())),
            versions => ("version conflict", offer(versions)),
        };
        by.requires_at().invalid(format!("{problem}: {demands}; the site offers {offered}"))
    }

    fn order(
        &self,
        template: &'a Template,
        open: &mut Vec<&'a str>,
        ordered: &mut Vec<Template>,
    ) -> Result<(), Error> {
        if ordered.iter().any(|done| is_same(done, template)) {
            return Ok(());
        }
        open.push(template.name());
        for required in template.requires().iter().filter_map(|wanted| self.find(wanted.name())) {
            if open.contains(&required.name()) {
                let cause = Cause::cycle("requirements", open.iter().copied(), required.name());
                return Err(template.requires_at().error(cause));
            }
            self.order(required, open, ordered)?;
        }
        open.pop();
        ordered.push(template.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bundle;

    #[test]
    fn nothing_is_kept_of_an_application_once_its_last_version_is_removed() {
        let mut catalog = Catalog::from_iter(["1", "2"].map(|version| {
            let text = format!(
                r#"<top name="App" version="{version}"><action name="deploy"><run>true</run></action></top>"#
            );
            Template::resolve(&Bundle::of_text("app.addl", &text).unwrap()).unwrap()
        }));
        catalog.remove("app", "1").unwrap();
        assert_eq!(Vec::from_iter(catalog.iter().map(Template::version)), ["2"]);
        catalog.remove("APP", "2").unwrap();
        assert!(catalog.applications.is_empty());
    }
}
