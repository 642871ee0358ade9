//! Choosing an application's default version, deprecating others, and telling their users.

use std::sync::Arc;

use topcluster_addl::{Preferences, Standing};
use topcluster_api::Problem;
use topcluster_engine::App;
use topcluster_jsdl::{Application, Document, JobDescription, Located};
use topcluster_model::Name;

use super::label::{has_name, split};
use super::{ApplicationError, Offer};
use crate::{Control, RecordKey};

const MAX_MESSAGE_CHARACTERS: usize = 1000;

impl Offer {
    fn refuse_default(&self, name: &str, version: &str) -> Result<(), ApplicationError> {
        if self.catalog.preferences.standing(name, version) == Standing::Default {
            let (label, name) = (format!("{name}/{version}"), name.into());
            return Err(ApplicationError::IsDefault { label, name });
        }
        Ok(())
    }

    /// Follows the removal of a template, which must not move jobs to a version that nobody chose.
    pub(super) fn forget_preferences(
        &mut self,
        name: &str,
        version: &str,
    ) -> Result<(), ApplicationError> {
        match &self.versions(name)[..] {
            left if left.iter().any(|label| split(label).1 == version) => return Ok(()),
            [] => self.catalog.preferences.set_default(name, None),
            _ => self.refuse_default(name, version)?,
        }
        self.catalog.preferences.set_deprecation(name, version, None);
        Ok(())
    }

    /// For a job that the other versions do not suit.
    pub(crate) fn without_deprecations(&self) -> Option<Self> {
        let mut offer = self.catalog.preferences.has_deprecations().then(|| self.clone())?;
        offer.catalog.preferences.clear_deprecations();
        Some(offer)
    }
}

impl Control {
    /// Accepted jobs keep their versions.
    fn change_preferences(&mut self, change: impl FnOnce(&mut Preferences)) {
        change(&mut Arc::make_mut(&mut self.applications.offer).catalog.preferences);
        self.changed(RecordKey::Preferences);
    }

    pub(crate) fn set_default(
        &mut self,
        name: &str,
        version: Option<&str>,
    ) -> Result<(), ApplicationError> {
        let offer = self.offer();
        let preferences = &offer.catalog.preferences;
        // A choice can be given up after the last host that had the version has gone.
        if version.is_some() || preferences.default_of(name).is_none() {
            offer.check_has(name, version)?;
        }
        if let Some(version) = version {
            if preferences.deprecation(name, version).is_some() {
                return Err(ApplicationError::IsDeprecated(format!("{name}/{version}")));
            }
            offer.instead_of_template(name, Some(version))?;
        }
        self.change_preferences(|it| it.set_default(name, version));
        Ok(())
    }

    pub(crate) fn set_deprecation(
        &mut self,
        name: &str,
        version: &str,
        message: Option<&str>,
    ) -> Result<(), ApplicationError> {
        let (offer, message) = (self.offer(), message.map(str::trim));
        if message.is_some() || offer.catalog.preferences.deprecation(name, version).is_none() {
            offer.check_has(name, Some(version))?;
        }
        if let Some(text) = message {
            offer.refuse_default(name, version)?;
            // It is shown on other users' terminals.
            if text.contains(char::is_control) || text.chars().count() > MAX_MESSAGE_CHARACTERS {
                return Err(ApplicationError::BadMessage(MAX_MESSAGE_CHARACTERS));
            }
        }
        self.change_preferences(|it| it.set_deprecation(name, version, message));
        Ok(())
    }

    /// What the users of this version are told, if it is deprecated now.
    pub(crate) fn deprecation(&self, label: &str, required_by: Option<&Name>) -> Option<String> {
        let (name, version) = split(label);
        let message = self.applications.offer.catalog.preferences.deprecation(name, version)?;
        let why = required_by.map(|by| format!(", which {by} requires,")).unwrap_or_default();
        let colon = if message.is_empty() { "" } else { ": " };
        Some(format!("{label}{why} is deprecated{colon}{message}"))
    }

    fn deprecation_in(&self, stack: &[App], app: &App) -> Option<String> {
        let by = stack.iter().find(|other| other.requires.contains(&app.digest));
        self.deprecation(&app.label, by.filter(|_| !app.is_named_dependency).map(|it| &it.label))
    }

    pub(crate) fn deprecations(&self, stack: &[App]) -> Vec<String> {
        stack.iter().filter_map(|app| self.deprecation_in(stack, app)).collect()
    }

    /// Those of a submitted job and of its sweep's other members, each once and with its line.
    pub(crate) fn deprecations_in_document(
        &mut self,
        document: &Document,
        first: &JobDescription,
        stack: &[App],
    ) -> Vec<Problem> {
        let (offer, mut warnings) = (self.offer(), Vec::new());
        if !offer.catalog.preferences.has_deprecations() {
            return warnings;
        }
        let mut members: Vec<(&[Located<Application>], _)> =
            vec![(&first.applications, stack.to_vec())];
        for named in document.swept_applications() {
            members.extend(self.resolve(&offer, named).map(|it| (&named[..], it.stack)));
        }
        for (named, stack) in &members {
            for app in stack {
                let own = named.iter().find(|it| has_name(&app.label, &it.value.name));
                let line = own.or(named.first()).map_or(0, |it| it.line);
                let warning = self.deprecation_in(stack, app).map(|it| Problem::at(line, it));
                let new = warning.filter(|it| !warnings.contains(it));
                warnings.extend(new);
            }
        }
        warnings
    }
}
