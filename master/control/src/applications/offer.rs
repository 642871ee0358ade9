//! The applications on offer at one moment, and what a job that names some of them gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_addl::{
    Catalog, CatalogError, Member, Platform, Preferences, Stack, Template, compare_versions,
    is_named_version,
};
use topcluster_engine::App;
use topcluster_jsdl::Application;
use topcluster_model::Name;

use super::label::{has_name, label, split};

/// For a template that declares no size and has never been installed.
const ASSUMED_SIZE_MIB: u64 = 50;

#[derive(Debug, thiserror::Error)]
pub enum ApplicationError {
    #[error(transparent)]
    Template(#[from] topcluster_addl::Error),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error("{error}; its hosts have {}", preinstalled.join(", "))]
    NotPreinstalled { error: CatalogError, preinstalled: Vec<Name> },
    #[error("{file}:{}: {cause}", cause.line)]
    Model { file: String, cause: topcluster_predict::Error },
    #[error("the template cannot be stored: {0}")]
    Unstorable(#[from] serde_json::Error),
    #[error("there is no template {0}")]
    NotOffered(String),
    #[error("{by} requires it")]
    Required { by: String },
    #[error("there is no application `{wanted}`; the site offers {offered}")]
    Unknown { wanted: String, offered: String },
    #[error(
        "{label} is the default; first choose another with `apps default`, or none with \
         `apps default --unset {name}`"
    )]
    IsDefault { label: String, name: String },
    #[error("{0} is deprecated; first take that back with `apps undeprecate {0}`")]
    IsDeprecated(String),
    #[error("a deprecation's message is one line of at most {0} characters")]
    BadMessage(usize),
}

#[derive(Default)]
pub(crate) struct Applications {
    /// A change makes a copy if an array still has this one.
    pub(crate) offer: Arc<Offer>,
    /// Of all hosts and images. A host's hello clears it, until it and `preinstalled` are next needed.
    pub(crate) platforms: Option<BTreeSet<Platform>>,
    /// The hashes of offered templates that could not be read, and are kept for a release that can.
    pub(crate) unreadable: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Offer {
    pub(crate) catalog: Catalog,
    /// The hash of each template's bundle, by [`catalog_key`].
    pub(crate) hashes: BTreeMap<String, String>,
    /// As `name/version`.
    pub(crate) preinstalled: BTreeSet<Name>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StoredOffer {
    pub(crate) hashes: Vec<String>,
    pub(crate) preinstalled: BTreeSet<Name>,
    #[serde(default)]
    pub(crate) preferences: Preferences,
}

/// The hashes of the bundles of a job's stack, so that later changes to the catalog do not reach it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pinned(pub Vec<String>);

#[derive(Default)]
pub(crate) struct Resolved {
    pub(crate) stack: Vec<App>,
    pub(crate) pinned: Option<Pinned>,
    /// The templates of the applications that the job names, in that order.
    pub(crate) named: Vec<Template>,
}

pub(super) fn catalog_key(template: &Template) -> String {
    format!("{}/{}", template.name().to_lowercase(), template.version())
}

impl Offer {
    pub(super) fn insert(&mut self, template: Template, hash: String) {
        self.hashes.insert(catalog_key(&template), hash);
        self.catalog.insert(template);
    }

    pub(crate) fn stored(&self) -> StoredOffer {
        StoredOffer {
            hashes: self.hashes.values().cloned().collect(),
            preinstalled: self.preinstalled.clone(),
            preferences: self.catalog.preferences.clone(),
        }
    }

    /// Takes a template for each, unless what an admin has installed is preferred or all there is.
    pub(crate) fn resolve(
        &self,
        wanted: &[&Application],
        platforms: &BTreeSet<Platform>,
    ) -> Result<Resolved, ApplicationError> {
        let wanted = Vec::from_iter(wanted.iter().map(|it| (&*it.name, it.version.as_deref())));
        let (mut templated, mut preinstalled) = (Vec::new(), Vec::new());
        for &(name, version) in &wanted {
            match self.instead_of_template(name, version)? {
                Some(label) => preinstalled.push((label, version)),
                None => templated.push((name, version)),
            }
        }
        // A name without a version is content with the version that is named beside it.
        templated.retain(|(name, version)| {
            version.is_some() || !preinstalled.iter().any(|(label, _)| has_name(label, name))
        });
        let is_exact = |label: &str, version: Option<&str>| version == Some(split(label).1);
        preinstalled
            .sort_by_key(|(label, version)| (!is_exact(label, *version), version.is_none()));
        let mut resolved = self.pin(&self.catalog.stack_of(&templated)?, &wanted, platforms);
        for (label, version) in preinstalled {
            let will_do = |other: &App| {
                let is_near = |wanted| is_named_version(split(&other.label).1, wanted);
                other.label == *label || !is_exact(label, version) && version.is_none_or(is_near)
            };
            match resolved.stack.iter().find(|app| has_name(&app.label, split(label).0)) {
                Some(other) if will_do(other) => {}
                Some(other) => {
                    let (one, other) = (label.to_string(), other.label.to_string());
                    return Err(CatalogError::TwoVersions(one, other).into());
                }
                None => {
                    let (digest, label) = (label.clone(), label.clone());
                    resolved.stack.push(App { digest, label, ..App::default() });
                }
            }
        }
        Ok(resolved)
    }

    /// The preinstalled version that a job gets, unless it gets a template.
    pub(super) fn instead_of_template(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<Option<&Name>, ApplicationError> {
        let standing = |version: &str| self.catalog.preferences.standing(name, version);
        let installed = self.installed(name, version);
        match self.catalog.stack(name, version) {
            Ok(stack) => {
                let top = stack.members().last().map_or("", |it| it.template.version());
                let is_preferred = |label: &&Name| standing(split(label).1) < standing(top);
                Ok(installed.filter(|label| version != Some(top) && is_preferred(label)))
            }
            Err(_) if installed.is_some() => Ok(installed),
            Err(error) => Err(self.not_offered(error)),
        }
    }

    /// The best that an admin has installed, chosen as among templates.
    fn installed(&self, name: &str, version: Option<&str>) -> Option<&Name> {
        let is_wanted = |label: &&Name| {
            let has = split(label).1;
            version.is_none_or(|it| it == has || !has.is_empty() && is_named_version(has, it))
        };
        let rank = |has| (version != Some(has), self.catalog.preferences.standing(name, has));
        let all = self.preinstalled.iter().filter(|label| has_name(label, name));
        all.filter(is_wanted).max_by(|a, b| {
            let (a, b) = (split(a).1, split(b).1);
            rank(b).cmp(&rank(a)).then(compare_versions(a, b))
        })
    }

    /// `error` says why no template will do.
    fn not_offered(&self, error: CatalogError) -> ApplicationError {
        match Vec::from_iter(self.preinstalled.iter().cloned()) {
            preinstalled if preinstalled.is_empty() => error.into(),
            preinstalled => ApplicationError::NotPreinstalled { error, preinstalled },
        }
    }

    fn pin(
        &self,
        stack: &Stack,
        named: &[(&str, Option<&str>)],
        platforms: &BTreeSet<Platform>,
    ) -> Resolved {
        let members = stack.members();
        let hashes =
            members.iter().filter_map(|member| self.hashes.get(&catalog_key(&member.template)));
        let position = |(name, _): &(&str, _)| {
            members.iter().position(|member| member.template.name().eq_ignore_ascii_case(name))
        };
        let named: Vec<usize> = named.iter().filter_map(position).collect();
        let mut apps: Vec<App> = members.iter().map(|it| app(it, members, platforms)).collect();
        for &at in &named {
            let is_required = apps.iter().any(|other| other.requires.contains(&apps[at].digest));
            apps[at].is_named_dependency = is_required;
        }
        Resolved {
            stack: apps,
            pinned: (!members.is_empty()).then(|| Pinned(hashes.cloned().collect())),
            named: named.iter().map(|at| members[*at].template.clone()).collect(),
        }
    }
}

fn app(member: &Member, members: &[Member], platforms: &BTreeSet<Platform>) -> App {
    let template = &member.template;
    let is_required = |other: &&Member| {
        template
            .requires()
            .iter()
            .any(|wanted| wanted.name().eq_ignore_ascii_case(other.template.name()))
    };
    let supported = platforms.iter().filter(|platform| template.supports(platform));
    let unprivileged = supported.clone().filter(|platform| !template.needs_root(platform));
    App {
        digest: member.digest.as_str().into(),
        label: label(template).into(),
        requires: members
            .iter()
            .filter(is_required)
            .map(|other| other.digest.as_str().into())
            .collect(),
        is_named_dependency: false,
        size_mib: template.size_mib().unwrap_or(ASSUMED_SIZE_MIB),
        compiles: template.compiles(),
        platforms: supported.cloned().collect(),
        unprivileged_platforms: unprivileged.cloned().collect(),
    }
}
