//! The templates that the site offers, and those that accepted jobs were given.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use topcluster_addl::{Bundle, Catalog, CatalogError, Member, Stack, Template};
use topcluster_engine::{App, Name, Platform};

use crate::state::State;
use crate::store::{Store, StoreError, Table};
use crate::views::ApplicationStatus;

/// For a template that declares no size and has never been installed.
const ASSUMED_SIZE_MIB: u64 = 50;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RepositoryError {
    #[error(transparent)]
    Template(#[from] topcluster_addl::Error),
    #[error("{error}{}", if preinstalled.is_empty() { String::new() } else { format!("; its hosts have {preinstalled}") })]
    Catalog { error: CatalogError, preinstalled: String },
    #[error("{file}:{}: {cause}", cause.line)]
    Model { file: String, cause: topcluster_predict::Error },
    #[error("there is no template {0}")]
    NotOffered(String),
    #[error("{by} requires it")]
    Required { by: String },
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The bundles of a job's stack by hash, so that a later change to the catalog does not reach it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Pinned(Vec<String>);

#[derive(Default)]
pub(crate) struct Resolved {
    pub(crate) stack: Vec<App>,
    pub(crate) pinned: Option<Pinned>,
    pub(crate) default_command: Option<String>,
}

#[derive(Default)]
pub(crate) struct Repository {
    pub(super) catalog: Catalog,
    /// Each offered template's bundle, by [`catalog_key`].
    hashes: HashMap<String, String>,
    stacks: HashMap<Pinned, Stack>,
}

fn label(template: &Template) -> String {
    format!("{}/{}", template.name(), template.version())
}

fn catalog_key(template: &Template) -> String {
    format!("{}/{}", template.name().to_lowercase(), template.version())
}

pub(crate) fn addl_platform(platform: &Platform) -> topcluster_addl::Platform {
    topcluster_addl::Platform {
        os: platform.os.to_string(),
        architecture: platform.architecture.to_string(),
    }
}

fn stored_template(store: &Store, hash: &str) -> Result<Template, RepositoryError> {
    let bundle: Option<Bundle> = store.get(Table::Bundles, hash)?;
    Ok(Template::resolve(&bundle.ok_or_else(|| StoreError::Missing(format!("template {hash}")))?)?)
}

impl Repository {
    pub(crate) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut repository = Self::default();
        for hash in store.all::<String>(Table::Catalog)? {
            match stored_template(store, &hash) {
                Ok(template) => repository.offer(template, hash),
                Err(RepositoryError::Store(error)) => return Err(error),
                Err(error) => tracing::error!("a stored template is not offered: {error}"),
            }
        }
        Ok(repository)
    }

    fn offer(&mut self, template: Template, hash: String) {
        self.hashes.insert(catalog_key(&template), hash);
        self.catalog.insert(template);
    }

    /// Of everything that a new job could be given.
    fn digests(&self) -> HashSet<String> {
        let stack = |top: &Template| self.catalog.stack(top.name(), Some(top.version())).ok();
        let stacks = self.catalog.iter().filter_map(stack);
        stacks.flat_map(|stack| stack.members().to_vec()).map(|member| member.digest).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub(crate) fn stack(
        &mut self,
        store: &Store,
        pinned: &Pinned,
    ) -> Result<&Stack, RepositoryError> {
        if !self.stacks.contains_key(pinned) {
            let templates = pinned.0.iter().map(|hash| stored_template(store, hash));
            let templates = templates.collect::<Result<Vec<_>, _>>()?;
            let top =
                templates.last().cloned().ok_or(StoreError::Missing("a job's template".into()))?;
            let stack = Catalog::from_iter(templates).stack(top.name(), Some(top.version()));
            let stack = stack
                .map_err(|error| RepositoryError::Catalog { error, preinstalled: String::new() })?;
            self.stacks.insert(pinned.clone(), stack);
        }
        Ok(&self.stacks[pinned])
    }
}

impl State {
    /// A template if there is one, else an application that admins installed on some hosts.
    pub(crate) fn resolve_application(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<Resolved, RepositoryError> {
        match self.repository.catalog.stack(name, version) {
            Ok(stack) => Ok(self.pin(&stack, None)),
            Err(error) => self.resolve_preinstalled(name, version, error),
        }
    }

    /// `unoffered` is the hash of a top that is not in the catalog.
    pub(super) fn pin(&self, stack: &Stack, unoffered: Option<String>) -> Resolved {
        let (members, platforms) = (stack.members(), self.engine.platforms());
        let offered = &members[..members.len() - usize::from(unoffered.is_some())];
        let hashes =
            offered.iter().map(|member| &self.repository.hashes[&catalog_key(&member.template)]);
        Resolved {
            stack: members.iter().map(|member| app(member, members, &platforms)).collect(),
            pinned: Some(Pinned(hashes.cloned().chain(unoffered).collect())),
            default_command: members
                .last()
                .and_then(|top| top.template.default_command())
                .map(Into::into),
        }
    }

    pub(super) fn store_bundle(&mut self, bundle: &Bundle) -> Result<String, StoreError> {
        let hash = hex::encode(Sha256::digest(serde_json::to_vec(bundle)?));
        self.store.put(Table::Bundles, &hash, bundle).map(|()| hash)
    }

    fn resolve_preinstalled(
        &self,
        name: &str,
        version: Option<&str>,
        error: CatalogError,
    ) -> Result<Resolved, RepositoryError> {
        let facts = self.engine.hosts().filter_map(|(_, host)| host.facts.as_ref());
        let labels: BTreeSet<&Name> = facts.flat_map(|facts| &facts.preinstalled).collect();
        let is_wanted = |label: &&&Name| {
            let (has_name, has_version) = label.split_once('/').unwrap_or((label, ""));
            has_name.eq_ignore_ascii_case(name)
                && version.is_none_or(|wanted| wanted == has_version)
        };
        let Some(&label) = labels.iter().rfind(is_wanted) else {
            let preinstalled = labels.iter().map(|label| &***label).collect::<Vec<_>>().join(", ");
            return Err(RepositoryError::Catalog { error, preinstalled });
        };
        let app = App {
            digest: label.clone(),
            label: label.clone(),
            requires: Vec::new(),
            size_mib: 0,
            compiles: false,
            platforms: Vec::new(),
            unprivileged_platforms: Vec::new(),
        };
        Ok(Resolved { stack: vec![app], ..Resolved::default() })
    }

    pub(crate) fn add_application(
        &mut self,
        bundle: &Bundle,
    ) -> Result<ApplicationStatus, RepositoryError> {
        let template = Template::resolve(bundle)?;
        template.check_deployable()?;
        if let Some((file, bytes)) = template.model() {
            let file = file.into();
            topcluster_predict::Model::read(bytes)
                .map_err(|cause| RepositoryError::Model { file, cause })?;
        }
        let hash = self.store_bundle(bundle)?;
        self.store.put(Table::Catalog, catalog_key(&template), &hash)?;
        self.repository.offer(template.clone(), hash);
        self.prune_builds(&self.repository.digests());
        Ok(self.application_status(&template, &self.engine.platforms()))
    }

    /// Copies that are installed stay until they are evicted.
    pub(crate) fn remove_application(
        &mut self,
        name: &str,
        version: &str,
    ) -> Result<(), RepositoryError> {
        let catalog = &self.repository.catalog;
        let mut rest = catalog.clone();
        let removed = rest.remove(name, version);
        let removed =
            removed.ok_or_else(|| RepositoryError::NotOffered(format!("{name}/{version}")))?;
        let works = |catalog: &Catalog, template: &Template| {
            catalog.stack(template.name(), Some(template.version())).is_ok()
        };
        if let Some(broken) =
            rest.iter().find(|other| works(catalog, other) && !works(&rest, other))
        {
            return Err(RepositoryError::Required { by: label(broken) });
        }
        self.repository.catalog = rest;
        self.repository.hashes.remove(&catalog_key(&removed));
        self.store.delete(Table::Catalog, catalog_key(&removed));
        self.prune_builds(&self.repository.digests());
        Ok(())
    }

    pub(crate) fn applications(&self) -> Vec<ApplicationStatus> {
        let platforms = self.engine.platforms();
        self.repository
            .catalog
            .iter()
            .map(|template| self.application_status(template, &platforms))
            .collect()
    }

    fn application_status(
        &self,
        template: &Template,
        platforms: &BTreeSet<Platform>,
    ) -> ApplicationStatus {
        let stack = self.repository.catalog.stack(template.name(), Some(template.version()));
        let members = stack.as_ref().map_or(&[][..], Stack::members);
        let supported = platforms.iter().filter(|platform| {
            members.iter().all(|member| member.template.supports(&addl_platform(platform)))
        });
        let builds = self
            .engine
            .builds()
            .filter(|key| members.last().is_some_and(|top| top.digest == *key.digest));
        let names = |names: BTreeSet<&Name>| names.into_iter().map(ToString::to_string).collect();
        ApplicationStatus {
            name: template.name().into(),
            version: template.version().into(),
            description: template.description().into(),
            problem: stack.as_ref().err().map(ToString::to_string),
            systems: names(supported.map(|platform| &platform.os).collect()),
            built_for: names(builds.map(|key| &key.system).collect()),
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
    let supported = platforms.iter().filter(|platform| template.supports(&addl_platform(platform)));
    let unprivileged =
        supported.clone().filter(|platform| !template.needs_root(&addl_platform(platform)));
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
