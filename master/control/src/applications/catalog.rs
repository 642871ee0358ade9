//! Adding and removing templates.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use topcluster_addl::{Bundle, Catalog, Stack, Template};
use topcluster_jsdl::{Application, Located};
use topcluster_model::Name;

use super::label::label;
use super::offer::{Resolved, catalog_key};
use super::{ApplicationError, Offer};
use crate::error::refused;
use crate::{Archive, CommandError, Control, Effect, RecordKey, Reply, Task};

fn stack_of(catalog: &Catalog, top: &Template) -> Result<Stack, topcluster_addl::CatalogError> {
    catalog.stack(top.name(), Some(top.version()))
}

impl Control {
    /// What a new job may have.
    pub(crate) fn offer(&mut self) -> Arc<Offer> {
        if self.applications.platforms.is_none() {
            self.applications.platforms = Some(self.engine.platforms());
            let preinstalled = self.preinstalled();
            if preinstalled != self.applications.offer.preinstalled {
                Arc::make_mut(&mut self.applications.offer).preinstalled = preinstalled;
            }
        }
        self.applications.offer.clone()
    }

    pub(super) fn preinstalled(&self) -> BTreeSet<Name> {
        let facts = self.engine.hosts().filter_map(|(_, host)| host.facts.as_ref());
        facts.flat_map(|facts| &facts.preinstalled).cloned().collect()
    }

    pub(crate) fn resolve(
        &mut self,
        offer: &Offer,
        wanted: &[Located<Application>],
    ) -> Result<Resolved, CommandError> {
        self.offer();
        let platforms = self.applications.platforms.get_or_insert_default();
        let all: Vec<_> = wanted.iter().map(|it| &it.value).collect();
        offer.resolve(&all, platforms).map_err(|error| {
            // The line to blame is that of an application which fails alone, or else the last.
            let fails = |it: &Located<Application>| {
                Some((it.line, offer.resolve(&[&it.value], platforms).err()?))
            };
            let last = wanted.last().map_or(0, |it| it.line);
            let (line, error) = wanted.iter().find_map(fails).unwrap_or((last, error));
            refused(line, error.to_string())
        })
    }

    fn store_bundle(&mut self, bundle: Box<Bundle>) -> serde_json::Result<String> {
        let hash = hex::encode(Sha256::digest(serde_json::to_vec(&bundle)?));
        self.archive(Archive::Bundle { hash: hash.clone(), bundle });
        Ok(hash)
    }

    pub(crate) fn add_application(
        &mut self,
        bundle: Box<Bundle>,
    ) -> Result<Reply, ApplicationError> {
        let template = Template::resolve(&bundle)?;
        template.check_deployable()?;
        if let Some((file, bytes)) = template.model() {
            let model = topcluster_predict::Model::read(bytes);
            model.map_err(|cause| ApplicationError::Model { file: file.into(), cause })?;
        }
        let hash = self.store_bundle(bundle)?;
        Arc::make_mut(&mut self.applications.offer).insert(template.clone(), hash);
        self.template_changed(&template);
        let (offer, platforms) = (self.offer(), self.engine.platforms());
        let status =
            self.application_status(&offer, template.name(), template.version(), &platforms);
        Ok(Reply::Application(Box::new(status)))
    }

    /// Copies that are installed stay until they are evicted.
    pub(crate) fn remove_application(
        &mut self,
        name: &str,
        version: &str,
    ) -> Result<(), ApplicationError> {
        let offer = self.offer();
        let (before, mut rest) = (&offer.catalog, (*offer).clone());
        let removed = rest.catalog.remove(name, version);
        let removed =
            removed.ok_or_else(|| ApplicationError::NotOffered(format!("{name}/{version}")))?;
        let breaks = |other: &&Template| {
            stack_of(before, other).is_ok() && stack_of(&rest.catalog, other).is_err()
        };
        if let Some(broken) = rest.catalog.iter().find(breaks) {
            return Err(ApplicationError::Required { by: label(broken) });
        }
        rest.hashes.remove(&catalog_key(&removed));
        rest.forget_preferences(name, version)?;
        self.changed(RecordKey::Preferences);
        self.applications.offer = Arc::new(rest);
        self.template_changed(&removed);
        Ok(())
    }

    /// Deletes the builds that no offered template leads to. A job that still wants one makes it again.
    fn template_changed(&mut self, template: &Template) {
        self.changed(RecordKey::Template(catalog_key(template)));
        let catalog = &self.applications.offer.catalog;
        let stacks = catalog.iter().filter_map(|top| stack_of(catalog, top).ok());
        let offered: HashSet<_> =
            stacks.flat_map(|it| it.members().to_vec()).map(|it| it.digest).collect();
        for key in BTreeSet::from_iter(
            self.engine.builds().filter(|it| !offered.contains(&*it.digest)).cloned(),
        ) {
            self.engine.forget_build(&key);
            self.emit(Effect::Task(Task::RemoveBuild(key)));
        }
    }
}
