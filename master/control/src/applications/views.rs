//! The applications as users and admins see them.

use std::collections::BTreeSet;

use topcluster_addl::{Platform, Stack, Standing, Template, compare_versions};
use topcluster_api::{ApplicationDetails, ApplicationStatus, Deprecation, TemplateDocument};
use topcluster_model::Name;

use super::label::{has_name, label, split};
use super::{ApplicationError, Offer};
use crate::Control;

impl Offer {
    /// The labels of an application's templates and of its other preinstalled versions, newest first.
    pub(super) fn versions(&self, name: &str) -> Vec<String> {
        let mut labels = Vec::from_iter(self.catalog.versions(name).iter().map(label));
        for label in self.preinstalled.iter().filter(|label| has_name(label, name)) {
            if labels.iter().all(|other| split(other).1 != split(label).1) {
                labels.push(label.to_string());
            }
        }
        labels.sort_by(|a, b| compare_versions(split(b).1, split(a).1));
        labels
    }

    /// The version must be whole.
    pub(super) fn check_has(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<(), ApplicationError> {
        let mut offered = self.versions(name);
        if offered.iter().any(|label| version.is_none_or(|it| it == split(label).1)) {
            return Ok(());
        }
        if offered.is_empty() {
            let installed = self.preinstalled.iter().map(|label| split(label).0);
            let names =
                BTreeSet::from_iter(self.catalog.iter().map(Template::name).chain(installed));
            offered = names.into_iter().map(Into::into).collect();
        }
        Err(ApplicationError::Unknown {
            wanted: version.map_or(name.into(), |version| format!("{name}/{version}")),
            offered: if offered.is_empty() { "none".into() } else { offered.join(", ") },
        })
    }

    /// What a job gets that names only this. A template that is unusable counts too.
    fn version_for(&self, name: &str, version: Option<&str>) -> Option<&str> {
        match self.instead_of_template(name, version) {
            Ok(Some(label)) => Some(split(label).1),
            _ => self.catalog.best(name, version).map(Template::version),
        }
    }

    fn template(&self, name: &str, version: &str) -> Option<&Template> {
        self.catalog.versions(name).iter().find(|template| template.version() == version)
    }
}

impl Control {
    /// The offer with what the hosts have now.
    fn current_offer(&self) -> Offer {
        Offer { preinstalled: self.preinstalled(), ..(*self.applications.offer).clone() }
    }

    /// Lists the templates.
    pub fn applications(&self) -> Vec<ApplicationStatus> {
        let (offer, platforms) = (self.current_offer(), self.engine.platforms());
        let status =
            |it: &Template| self.application_status(&offer, it.name(), it.version(), &platforms);
        offer.catalog.iter().map(status).collect()
    }

    /// Fails, saying what there is, unless the site offers this `name` or `name/version`.
    pub fn check_application(&self, wanted: &str) -> Result<(), ApplicationError> {
        let (name, version) = split(wanted);
        let version = Some(version.trim()).filter(|it| !it.is_empty());
        self.current_offer().check_has(name.trim(), version)
    }

    /// Shows the version that a job would get which names the same.
    pub fn application(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<ApplicationDetails, ApplicationError> {
        let (offer, platforms) = (self.current_offer(), self.engine.platforms());
        let version = offer.version_for(name, version).or(version);
        offer.check_has(name, version)?;
        let (version, labels) = (version.unwrap_or_default(), offer.versions(name));
        let versions = labels.iter().map(|label| split(label));
        let versions = Vec::from_iter(
            versions
                .map(|(name, version)| self.application_status(&offer, name, version, &platforms)),
        );
        let is_it = |label: &Name| has_name(label, name) && split(label).1 == version;
        let hosts = self.engine.hosts().map(|(_, host)| host);
        let hosts = hosts.filter(|it| it.facts.iter().flat_map(|it| &it.preinstalled).any(is_it));
        let details = ApplicationDetails {
            status: versions.iter().find(|it| it.version == version).cloned().unwrap_or_default(),
            preinstalled_on: hosts.map(|host| host.name.to_string()).collect(),
            versions,
            ..ApplicationDetails::default()
        };
        Ok(match offer.template(name, version) {
            Some(template) => with_template(details, &offer, template),
            None => details,
        })
    }

    pub(super) fn application_status(
        &self,
        offer: &Offer,
        name: &str,
        version: &str,
        platforms: &BTreeSet<Platform>,
    ) -> ApplicationStatus {
        let preferences = &offer.catalog.preferences;
        let message = preferences.deprecation(name, version);
        let status = ApplicationStatus {
            name: name.into(),
            version: version.into(),
            default: offer.version_for(name, None) == Some(version),
            chosen: preferences.standing(name, version) == Standing::Default,
            deprecated: message.map(|message| Deprecation { message: message.into() }),
            ..ApplicationStatus::default()
        };
        let Some(template) = offer.template(name, version) else { return status };
        let stack = offer.catalog.stack(name, Some(version));
        let members = stack.as_ref().map_or(&[][..], Stack::members);
        let supported =
            platforms.iter().filter(|it| members.iter().all(|member| member.template.supports(it)));
        let builds = self
            .engine
            .builds()
            .filter(|key| members.last().is_some_and(|top| top.digest == *key.digest));
        let names = |names: BTreeSet<&Name>| names.into_iter().map(ToString::to_string).collect();
        ApplicationStatus {
            description: template.description().into(),
            problem: stack.as_ref().err().map(ToString::to_string),
            systems: names(supported.map(|platform| &platform.os).collect()),
            built_for: names(builds.map(|key| &key.system).collect()),
            ..status
        }
    }
}

fn with_template(
    details: ApplicationDetails,
    offer: &Offer,
    template: &Template,
) -> ApplicationDetails {
    let (name, version) = (template.name(), template.version());
    let stack = offer.catalog.stack(name, Some(version));
    let members = stack.as_ref().map_or(&[][..], Stack::members);
    let requires_it = |other: &&Template| {
        other
            .requires()
            .iter()
            .any(|it| it.name().eq_ignore_ascii_case(name) && it.accepts(version))
    };
    let documents = template.documents();
    ApplicationDetails {
        command: template.default_command().map(Into::into),
        requires: template.requires().iter().map(ToString::to_string).collect(),
        dependencies: Vec::from_iter(
            members[..members.len().saturating_sub(1)].iter().map(|it| label(&it.template)),
        ),
        required_by: offer.catalog.iter().filter(requires_it).map(label).collect(),
        digest: members.last().map(|top| top.digest.clone()),
        documents: Vec::from_iter(
            documents.map(|(name, text)| TemplateDocument { name: name.into(), text: text.into() }),
        ),
        ..details
    }
}
