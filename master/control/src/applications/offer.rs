//! The applications on offer at one moment, and what a job that names some of them gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_addl::{Catalog, CatalogError, Member, Platform, Stack, Template, compare_versions};
use topcluster_engine::App;
use topcluster_jsdl::Application;
use topcluster_model::Name;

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
}

#[derive(Default)]
pub(crate) struct Applications {
    /// A change makes a copy if an array still has this one.
    pub(crate) offer: Arc<Offer>,
    /// Of all hosts and images. A host's hello clears it, until it and `preinstalled` are next needed.
    pub(crate) platforms: Option<BTreeSet<Platform>>,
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

pub(super) fn label(template: &Template) -> String {
    format!("{}/{}", template.name(), template.version())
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
        }
    }

    /// Prefers a template for each, and else takes what an admin has installed.
    pub(crate) fn resolve(
        &self,
        wanted: &[&Application],
        platforms: &BTreeSet<Platform>,
    ) -> Result<Resolved, ApplicationError> {
        let (mut templated, mut preinstalled) = (Vec::new(), Vec::new());
        for application in wanted {
            let (name, version) = (application.name.as_str(), application.version.as_deref());
            match self.catalog.stack(name, version) {
                Ok(_) => templated.push((name, version)),
                Err(error) if self.preinstalled.is_empty() => return Err(error.into()),
                Err(error) => preinstalled.push((self.installed(name, version, error)?, version)),
            }
        }
        // A name without a version is content with the version that is named beside it.
        templated.retain(|(name, version)| {
            version.is_some() || !preinstalled.iter().any(|(label, _)| has_name(label, name))
        });
        preinstalled.sort_by_key(|(_, version)| version.is_none());
        let mut resolved = self.pin(&self.catalog.stack_of(&templated)?, &templated, platforms);
        for (label, version) in preinstalled {
            let name = label.split('/').next().unwrap_or_default();
            match resolved.stack.iter().find(|app| has_name(&app.label, name)) {
                Some(other) if version.is_none() || other.label == *label => {}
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

    /// The newest version that an admin has installed. `error` says why no template will do.
    fn installed(
        &self,
        name: &str,
        version: Option<&str>,
        error: CatalogError,
    ) -> Result<&Name, ApplicationError> {
        let versions = self.preinstalled.iter().filter_map(|label| {
            let has_version = label.split_once('/').map_or("", |(_, version)| version);
            let is_wanted = has_name(label, name) && version.is_none_or(|it| it == has_version);
            is_wanted.then_some((has_version, label))
        });
        let Some((_, label)) = versions.max_by(|a, b| compare_versions(a.0, b.0)) else {
            let preinstalled = self.preinstalled.iter().cloned().collect();
            return Err(ApplicationError::NotPreinstalled { error, preinstalled });
        };
        Ok(label)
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

fn has_name(label: &str, name: &str) -> bool {
    label.split('/').next().is_some_and(|own| own.eq_ignore_ascii_case(name))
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
