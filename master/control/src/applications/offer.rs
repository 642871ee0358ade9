//! The applications on offer at one moment, and what a job that names one of them gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_addl::{Catalog, CatalogError, Member, Platform, Stack, Template, compare_versions};
use topcluster_engine::App;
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
    /// The template of the application itself.
    pub(crate) top: Option<Template>,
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

    /// Prefers a template, and else takes the newest version that an admin has installed.
    pub(crate) fn resolve(
        &self,
        name: &str,
        version: Option<&str>,
        platforms: &BTreeSet<Platform>,
    ) -> Result<Resolved, ApplicationError> {
        let error = match self.catalog.stack(name, version) {
            Ok(stack) => return Ok(self.pin(&stack, platforms)),
            Err(error) if self.preinstalled.is_empty() => return Err(error.into()),
            Err(error) => error,
        };
        let versions = self.preinstalled.iter().filter_map(|label| {
            let (has_name, has_version) = label.split_once('/').unwrap_or((label, ""));
            let is_wanted =
                has_name.eq_ignore_ascii_case(name) && version.is_none_or(|it| it == has_version);
            is_wanted.then_some((has_version, label))
        });
        let Some((_, label)) = versions.max_by(|a, b| compare_versions(a.0, b.0)) else {
            let preinstalled = self.preinstalled.iter().cloned().collect();
            return Err(ApplicationError::NotPreinstalled { error, preinstalled });
        };
        let app = App { digest: label.clone(), label: label.clone(), ..App::default() };
        Ok(Resolved { stack: vec![app], ..Resolved::default() })
    }

    fn pin(&self, stack: &Stack, platforms: &BTreeSet<Platform>) -> Resolved {
        let members = stack.members();
        let hashes =
            members.iter().filter_map(|member| self.hashes.get(&catalog_key(&member.template)));
        Resolved {
            stack: members.iter().map(|member| app(member, members, platforms)).collect(),
            pinned: Some(Pinned(hashes.cloned().collect())),
            top: members.last().map(|top| top.template.clone()),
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
        size_mib: template.size_mib().unwrap_or(ASSUMED_SIZE_MIB),
        compiles: template.compiles(),
        platforms: supported.cloned().collect(),
        unprivileged_platforms: unprivileged.cloned().collect(),
    }
}
